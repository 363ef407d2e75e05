"""What an Agent revision pins, and the Policies that govern it: data only, never code or credentials."""

from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from agentruntime.contract import PolicyRule, Target, Verb
from agentruntime.kernel.amounts import UNLIMITED, Limits
from agentruntime.messages import StoredValue

Effect = Literal["none", "idempotent", "reconcilable", "once"]


class Contract(StoredValue, frozen=True):
    """What the executor promises about an Attempt whose outcome is lost. Each Attempt records its own."""

    effect: Effect
    """`none`: safe to run again. `idempotent`: safe within the horizon. `reconcilable`: can be asked about."""
    max_attempts: int = 1
    horizon_ms: int = 0

    @property
    def consequential(self) -> bool:
        return self.effect != "none"


class Spec(Struct, frozen=True, omit_defaults=True):
    """Encoded by name, so that a new field with a default leaves every stored revision's digest as it is."""


class ApprovalSpec(Spec, frozen=True):
    role: str = ""
    expires_ms: int = 24 * 3600 * 1000
    verb: Verb = "execute"
    target: Target = "workspace-service"
    maximum_uses: int = 1


class ToolSpec(Spec, frozen=True):
    name: str
    description: str
    schema_json: str
    contract: Contract
    timeout_ms: int = 0
    approval: ApprovalSpec | None = None
    """The terms of an Approval. Whether a call needs one is the rule's own code, which workers run."""
    agent: str = ""
    """Set if a call is a child Session of this Agent, with these `limits`."""
    limits: Limits = UNLIMITED
    schema_version: str = ""
    """For a tool described over HTTP: the version of its schema, or "none" if it takes no input."""
    closing_event: str = ""
    """A Product event that marks the end of each call."""
    server: str = ""
    remote_name: str = ""
    """With `server`, the MCP server that has the tool, and its name there."""

    @property
    def may_have_effects(self) -> bool:
        """By itself, or through the tools of the Agent that it calls."""
        return self.contract.consequential or bool(self.agent)


class ModelSpec(Spec, frozen=True):
    reference: str
    contract: Contract
    timeout_ms: int
    context_window: int
    max_output_tokens: int = 0
    price: tuple[float, float] | None = None
    """Nanodollars for an input token and for an output token."""
    metered: bool = True
    """A provider bills for it, so a missing usage report leaves the cost uncertain."""
    portable: bool = False
    """Its reference says all there is to know, so it can be used after the app has dropped it."""
    fallback: "ModelSpec | None" = None

    def at(self, fallback: int) -> "ModelSpec":
        """The model that is this many fallbacks along."""
        return self.fallback.at(fallback - 1) if fallback and self.fallback else self


class Definition(Spec, frozen=True):
    name: str
    kind: Literal["agent", "workflow"]
    model_profile: str
    instructions: str
    turn_timeout_ms: int
    tools: dict[str, ToolSpec] = {}
    model: ModelSpec | None = None
    description: str = ""
    dynamic_instructions: bool = False
    output_schema_json: str = ""
    prompt_bytes: int = 0
    """A bound on what each request holds besides the history."""
    max_steps: int = 50
    limits: Limits = UNLIMITED
    fail_when_exhausted: bool = False
    unpriced: str = ""
    """A model with no price that this or a descendant uses."""
    needs: tuple[str, ...] = ()
    """What its runtime must support."""
    code_digest: str = ""
    step_timeout_ms: int = 60_000
    typed_input: bool = False


class Revision(Struct, frozen=True):
    key: int
    agent: int
    number: int
    tenant: str
    created_at: int
    definition: Definition


class Rules(Struct, frozen=True):
    """One revision of a Policy."""

    name: str
    revision: int
    rules: list[PolicyRule]
    digest: str

    @staticmethod
    def of(name: str, revision: int, rules: list[PolicyRule]) -> "Rules":
        canonical = {"version": "runtime-policy/v1", "name": name, "revision": revision, "rules": rules}
        return Rules(name, revision, rules, f"sha256:{sha256(msgspec.json.encode(canonical)).hexdigest()}")


class Authority(Struct, frozen=True):
    """Facts from outside a Session that its Attempts rely on. The commit that records one checks that they hold."""

    policies: dict[str, Rules] = {}
    stamp: int = 0
    """How many Policy revisions the tenant has."""
    doubts: frozenset[str] = frozenset()
    """Tools with an unsettled unknown outcome in another Session of the same tree."""
    cancelled: bool = False
    """A cancel is on its way down from an ancestor."""
    cancelling: bool = False
    """A cancel is on its way to some Session of the tree, whose running calls will then be in doubt."""
