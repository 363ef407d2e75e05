"""The fields of each stored type, in the order in which they are encoded."""

from msgspec import inspect

from agentruntime.kernel.attention import Matter
from agentruntime.kernel.commands import Abort, ChildWaits, Report, Spawn
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.journal import Entry
from agentruntime.kernel.records import Commit
from agentruntime.kernel.state import Session

DURABLE = (Commit, Entry, Matter, Definition, Abort, ChildWaits, Report, Spawn)
CACHED = (Session,)


def structs(roots):
    """Each struct that the roots can hold, by name."""
    found, waiting = {}, list(inspect.multi_type_info(roots))
    while waiting:
        kind = waiting.pop()
        if isinstance(kind, inspect.StructType):
            name = f"{kind.cls.__name__}#{kind.tag}" if kind.tag else kind.cls.__name__
            if name not in found:
                found[name] = kind
                waiting += [field.type for field in kind.fields]
        else:
            waiting += [*getattr(kind, "types", ()), *getattr(kind, "item_types", ())]
            waiting += [getattr(kind, part) for part in ("item_type", "value_type", "type") if hasattr(kind, part)]
    return found


def layout(roots):
    return {name: " ".join(field.encode_name for field in kind.fields) for name, kind in sorted(structs(roots).items())}
