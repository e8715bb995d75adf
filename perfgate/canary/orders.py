"""The operator's end of `canary pause`, `resume` and `stop`."""

from pathlib import Path

from perfgate.canary.siblings import journalled
from perfgate.canary.steering import Action, order_for, reach, send
from perfgate.model.errors import InputError, Place
from perfgate.report.next_steps import Invocation
from perfgate.store.locks import folder_holder

_FIRST = "It changes no further node. It judges and hands back those that it has reserved"


def give_order(word: str, home: Path, state: Path, made_by: Invocation) -> str:
    """Returns what the controller will now do. It does not wait for that."""
    action, presence, place = Action(word), reach(state), Place(str(state))
    if not presence:
        journalled(home, state, made_by)
        remedy = f"`{made_by.canary('status')}` says where it stands, and how to go on."
        raise InputError("no controller runs this rollout", remedy, place)
    who = f"The controller is {folder_holder(state) or 'ending'}."
    if presence.is_rollback:
        problem = f"a rollback is under way, which cannot be told to {action}"
        raise InputError(problem, f"{who} If it must end, end that process.", place)
    standing = order_for(state, presence)
    is_pausing = standing is not None and standing.action is Action.PAUSE
    if action is Action.RESUME and not (presence.waits_for or is_pausing):
        # An order that stood now would approve a wave that nobody has been asked about.
        return f"{who} It is not paused, and waits for no approval."
    order = send(state, presence, action)
    if order.action is not action:
        problem = f"the controller is ending already, by an order of {order.by}"
        raise InputError(problem, f"See `{made_by.canary('status')}`.", place)
    if action is Action.PAUSE:
        return f"{who} {_FIRST}, and then waits for `{made_by.steer('resume')}`."
    if action is Action.STOP:
        undo = made_by.canary("rollback", "--apply")
        return f"{who} {_FIRST}, and then ends. Changed nodes keep the new stack until `{undo}`."
    return f"{who} It goes on."
