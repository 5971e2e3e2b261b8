"""Someone else's Dagster project, whose own names are those that a study would take if it could."""

import os

import dagster as dg

from dan_platform.definitions import for_study


class RefusingIOManager(dg.IOManager):
    def handle_output(self, context, obj):
        raise AssertionError("a study hands its host nothing to store")

    def load_input(self, context):
        raise AssertionError("a study loads nothing through its host")


def host_project(**homes):
    @dg.asset(group_name="metrics", required_resource_keys={"bench", "study"})
    def prompts() -> None:
        pass

    def deploying(prefix):
        @dg.asset(name=f"deploy_{prefix}", deps=[dg.AssetKey([prefix, "release_gate"])])
        def deploy() -> None:
            pass

        return deploy

    @dg.asset(partitions_def=dg.DynamicPartitionsDefinition(name="model_version"))
    def weights() -> None:
        raise RuntimeError("the host's own fault")

    @dg.op
    def tidy() -> None:
        pass

    @dg.job
    def tidy_storage():
        tidy()

    own = dg.Definitions(
        assets=[prompts, weights, *map(deploying, homes)],
        jobs=[
            tidy_storage,
            dg.define_asset_job("measure_release", [weights]),
            *(dg.define_asset_job(f"ship_{p}", dg.AssetSelection.assets(f"deploy_{p}").upstream()) for p in homes),
        ],
        sensors=[dg.SensorDefinition("webhook", evaluation_fn=lambda: None)],
        resources={"bench": "the host's", "study": "the host's", "io_manager": RefusingIOManager()},
        executor=dg.multiprocess_executor.configured({"max_concurrent": 1}),
        loggers={"own": dg.json_console_logger},
    )
    return dg.Definitions.merge(own, *(for_study(home, key_prefix=prefix) for prefix, home in homes.items()))


def ship_chat():
    """For the processes of the host's executor, which load the job again."""
    return host_project(chat=os.environ["HOSTS_STUDY"]).resolve_job_def("ship_chat")
