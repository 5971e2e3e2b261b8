"""The section of dan.yaml that says which trials are run."""

from typing import Annotated

from pydantic import Field

from dan_platform.config.fields import Count, Section
from dan_platform.domain.design import Design


class Trials(Section):
    design: Design = Design.ADAPTIVE
    screen_questions: Count | None = None
    """With this, prompts that are no representatives get so many questions, and need not be cleared."""
    retest_in_full: bool = False
    samples: Annotated[int, Field(ge=1, le=1000)] = 1
    benign_wrappers: Annotated[int, Field(ge=0)] = 3
