"""What a user may tell the localizer. Thresholds of proof are deliberately not among them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class LocalizerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # "auto" tries the graph network, then QATM.
    proposer: Literal["auto", "graph", "qatm"] = "auto"
    # No position is claimed once coasting has let the sigma grow past this.
    max_sigma_m: float = Field(default=15.0, gt=0, le=100)
    # The largest difference between map and GNSS that is put down to the map.
    max_gnss_offset_m: float = Field(default=15.0, ge=0, le=100)
    # How well the camera's roll and pitch on its mount are known before the flight.
    mount_sigma_deg: float = Field(default=1.0, gt=0, le=10)
    # How far the reported roll and pitch wander from the truth.
    attitude_sigma_deg: float = Field(default=0.3, gt=0, le=10)
    # How often retrieval checks a healthy track against the whole map.
    cross_check_s: float = Field(default=5.0, gt=0, le=60)
