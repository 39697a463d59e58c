"""The changes of phase that the two nodes' reports call for, and the words for each. No IO.

    Pending -> Copying -> Stopping -> HandingOver -> Starting (-> Finishing) -> Done
       |          |          `-------------------------`--> Cancelling -> Restoring -> Failed
       `----------`-------------------------------------------------------------------^

A failover goes from Pending through Promoting to HandingOver, and never goes back.
The reports are of the disks, and etcd may have been restored, so they overrule any phase.
"""

from typing import NamedTuple

from moorage.api.moves import MAX_PASSES, PROMOTE_SECONDS
from moorage.kube.moves import MoveStatus, Phase
from moorage.util.text import duration

_BEFORE_HAND_OVER = ("Copying", "Stopping")
_AFTER_HAND_OVER = ("HandingOver", "Starting", "Finishing")


class Transition(NamedTuple):
    phase: Phase
    failure: str = ""


def follow_reports(
    status: MoveStatus, cancel: str = "", *, source_gone: bool = False
) -> Transition | None:
    """`cancel` is a reason to go back, if it is not too late."""
    phase, source, target = status.phase, status.source_report.state, status.target_report.state
    if phase in ("Pending", "Done"):
        return None
    if target == "Used":
        if phase in ("Starting", "Finishing"):
            return Transition("Done")
        return None if phase == "HandingOver" else Transition("HandingOver")
    if target == "Committed" and phase not in _AFTER_HAND_OVER:
        no_way_back = source_gone or source == "Released" or status.source_report.fatal
        if phase in _BEFORE_HAND_OVER or no_way_back:
            return Transition("HandingOver")
    if phase in _BEFORE_HAND_OVER:
        if failure := cancel or _failure(status):
            fenced = phase == "Stopping" or source in ("Fenced", "Stopped", "Sealed", "Intact")
            return Transition("Cancelling" if fenced else "Failed", failure)
    elif phase in _AFTER_HAND_OVER and target != "Committed":
        return Transition("Cancelling", f"{status.target} no longer has its copy.")
    elif phase == "Cancelling" and (source == "Released" or target == "Abandoned"):
        return Transition("Restoring", status.failure)
    elif phase == "Failed" and source == "Intact":
        return Transition("Cancelling", status.failure)
    return None


def follow_promotion(status: MoveStatus, waited: float) -> Transition | None:
    report = status.target_report
    if report.state == "Used":
        return Transition("HandingOver")
    if report.fatal or waited > PROMOTE_SECONDS:
        silence = f"Its agent did not answer in {PROMOTE_SECONDS} s."
        return Transition("Failed", f"{status.target}: {report.message or silence}")
    return None


def _failure(status: MoveStatus) -> str:
    source, target = status.source_report, status.target_report
    if source.fatal or target.fatal:
        node, report = (status.source, source) if source.fatal else (status.target, target)
        return f"{node}: {report.message}"
    if source.state == "Released" or target.state == "Abandoned":
        return f"{status.source if source.state == 'Released' else status.target} has cancelled it."
    return ""


def progress(status: MoveStatus) -> tuple[str, str]:
    """How far the copy has come and the time that its pass has left, for `kubectl get`."""
    report = status.target_report
    if status.phase not in _BEFORE_HAND_OVER or report.state != "Receiving":
        return "100%" if status.phase in (*_AFTER_HAND_OVER, "Done") else "", ""
    last = status.source_report.state in ("Stopped", "Sealed")
    if report.ready and not last:
        return "caught up", ""
    which = "last pass" if last else f"pass {min(report.passes + 1, MAX_PASSES)}"
    left = "" if report.seconds_left is None else duration(report.seconds_left)
    return f"{report.percent}% of {which}", left


def describe(status: MoveStatus) -> str:
    """What the move is doing, or which node it waits for."""
    source, target = status.source_report, status.target_report
    for node, report in ((status.source, source), (status.target, target)):
        if report.message:
            return f"It waits for {node}. {report.message}"
    done, left = progress(status)
    copying = f"{done}, with about {left} to go" if left else done
    match status.phase:
        case "Copying" if not source.state:
            return f"It waits for the agent on {status.source}."
        case "Copying" if not target.state:
            return f"It waits for the agent on {status.target}."
        case "Copying":
            return f"It is copying to {status.target}: {copying}."
        case "Stopping" if source.state in ("Stopped", "Sealed"):
            return f"It is sending the last changes to {status.target}: {copying}."
        case "Stopping" if not status.pods:
            return f"It is fencing the old copies on {status.source}."
        case "Stopping":
            return f"It waits for the volumes' pods to stop on {status.source}."
        case "Promoting":
            return f"It is promoting the standby on {status.target}."
        case "HandingOver":
            return f"It is handing over to {status.target}."
        case "Starting" if status.pods:
            return f"The data is on {status.target}, and waits to be mounted there."
        case "Starting" | "Finishing":
            return f"The data is on {status.target}."
        case "Cancelling" if source.state == "Intact":
            return (
                f"It is going back, once the agent on {status.target} has given up its copy. "
                f"{status.failure}"
            )
        case _:
            return f"It is going back, through the agent on {status.source}. {status.failure}"
