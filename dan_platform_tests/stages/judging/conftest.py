from dan_platform_tests.stages.judging.shared import endpoint, judged, lasting_endpoint  # noqa: F401
