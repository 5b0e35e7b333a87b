from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A part of the configuration file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
