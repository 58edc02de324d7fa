"""What a frame says of its camera, and what the log says when that changes."""

from ..core import log
from .types import CameraStatus, Proposal


def status_of(proposal: Proposal, is_live: bool) -> CameraStatus:
    change = proposal.frame.view_change
    if not change:
        return CameraStatus(proposal.camera, "online")
    accept = "If this view is right, accept it in the live view, or run `gearshift accept-view`. " * is_live
    reason = f"It looks {change}, so it makes no events. {accept}For a camera that moves, set --moving."
    if change == "frozen":
        reason = "Its picture has frozen, so it makes no events. Restart it."
    return CameraStatus(proposal.camera, "offline", reason, change)


def log_change(before: CameraStatus | None, status: CameraStatus) -> None:
    if status.view_change:
        log.warning("%s has lost its view. %s", status.camera, status.reason)
    elif status.reason:
        log.warning("%s is offline. %s It goes on as soon as that is mended.", status.camera, status.reason)
    elif before and before.reason and status.status == "online":
        log.info("%s is online.", status.camera)
