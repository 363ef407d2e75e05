"""Reserving before an Attempt, and settling after it."""

import math
from typing import NamedTuple

from agentruntime.kernel.amounts import CUMULATIVE, NOTHING, UNLIMITED, Account, Amount, Limits, Metric
from agentruntime.kernel.definitions import Definition, ModelSpec
from agentruntime.kernel.records import Outcome
from agentruntime.kernel.runtime import Summarize
from agentruntime.kernel.state import Attempt, Operation, Session
from agentruntime.text import byte_length

DEFAULT_OUTPUT_TOKENS = 16_384
SUMMARY_OUTPUT_TOKENS = 2048
SUMMARY_PROMPT_BYTES = 1024
_ONE_STEP = Amount(steps=1)


class Allowance(NamedTuple):
    """What an Attempt holds in reserve, and the caps that keep it within that."""

    reserved: Amount
    timeout_ms: int
    max_output_tokens: int = 0
    delegated: Limits = UNLIMITED


def _dollars(model: ModelSpec, input_tokens: int, output_tokens: int) -> int:
    return math.ceil(input_tokens * model.price[0] + output_tokens * model.price[1]) if model.price else 0


def for_work(account: Account, timeout_ms: int, step: bool) -> Allowance | Metric:
    """The Allowance for a tool call or a workflow step, or the metric that has run out."""
    limits = account.limits
    if step and limits.steps is not None and (account.left("steps") or 0) < 1:
        return "steps"
    if limits.milliseconds is None:
        return Allowance(_ONE_STEP if step else NOTHING, timeout_ms)
    left_ms = account.left("milliseconds") or 0
    # A short timeout invites an unknown outcome, so it is cut only when no reservation can come back.
    if left_ms < 1 or (left_ms < timeout_ms and account.reserved.milliseconds):
        return "milliseconds"
    timeout_ms = min(timeout_ms or left_ms, left_ms)
    return Allowance(Amount(0, int(step), timeout_ms), timeout_ms)


def input_bound(definition: Definition, session: Session, operation: Operation) -> int:
    if isinstance(operation.act, Summarize):
        return operation.act.input_bytes + SUMMARY_PROMPT_BYTES
    prompt = definition.prompt_bytes if definition.dynamic_instructions or not session.measured_tokens else 0
    return prompt + session.measured_tokens + session.history_bytes - session.measured_bytes


def for_model(definition: Definition, model: ModelSpec, session: Session, operation: Operation) -> Allowance | Metric:
    account = session.account
    work = for_work(account, model.timeout_ms, True)
    if isinstance(work, str):
        return work
    input_tokens = input_bound(definition, session, operation)
    cap = model.max_output_tokens
    if isinstance(operation.act, Summarize):
        cap = min(cap or SUMMARY_OUTPUT_TOKENS, SUMMARY_OUTPUT_TOKENS, model.context_window // 8 + 1)
    elif session.turn and (asked := session.turn.input.max_output_tokens):
        cap = min(cap or asked, asked)
    limits = account.limits
    if limits.tokens is not None or limits.nanodollars is not None:
        # Some servers refuse a cap that the window cannot hold, and compaction keeps a quarter of it free.
        cap = cap or min(DEFAULT_OUTPUT_TOKENS, model.context_window // 4 + 1)
        if (tokens := account.left("tokens")) is not None and (cap := min(cap, tokens - input_tokens)) < 1:
            return "tokens"
        if (nanodollars := account.left("nanodollars")) is not None and model.price:
            spare = nanodollars - _dollars(model, input_tokens, 0)
            if model.price[1]:
                cap = min(cap, int(spare / model.price[1]))
            if cap < 1 or spare < 0:
                return "nanodollars"
    output_tokens = cap or DEFAULT_OUTPUT_TOKENS
    cost = _dollars(model, input_tokens, output_tokens)
    return Allowance(Amount(input_tokens + output_tokens, 1, work.reserved.milliseconds, cost), work.timeout_ms, cap)


def for_child(account: Account, wanted: Limits, siblings: int, may_wait: bool) -> Allowance | Metric:
    """A child gets what it asks for, or else an equal share of what is left, with one share kept for the parent.

    If what it asks for does not fit, it waits while reservations may yet come back, and then takes what there is.
    """
    granted: dict[str, int | None] = {}
    for metric in CUMULATIVE:
        asked, left = getattr(wanted, metric), account.left(metric)
        if left is not None:
            if left < 1 or (may_wait and asked is not None and asked > left):
                return metric
            asked = max(left // (siblings + 1), 1) if asked is None else min(asked, left)
        granted[metric] = asked
    delegated = Limits(**granted, depth=account.depth_limit - 1) & Limits(depth=wanted.depth)
    return Allowance(Amount(**{metric: value or 0 for metric, value in granted.items()}), 0, 0, delegated)


def settlement(
    definition: Definition, session: Session, operation: Operation, attempt: Attempt, outcome: Outcome, model: bool
) -> tuple[Amount, Amount]:
    """What an Attempt definitely spent, and what stays held because its cost is not known."""
    reserved = attempt.record.reserved
    if attempt.record.child:
        return outcome.spent, outcome.uncertain
    if outcome.disposition == "cancelled_definite" or attempt.record.reconciles:
        return NOTHING, NOTHING
    # With no word from the worker, the Attempt may have run for as long as the clock and its timeout allow.
    silent = outcome.disposition == "unknown" and not outcome.milliseconds
    milliseconds = session.updated_at - attempt.at if silent else outcome.milliseconds
    milliseconds = min(milliseconds, reserved.milliseconds or milliseconds)
    spec = definition.model
    if not model or spec is None:
        return Amount(0, reserved.steps, milliseconds), NOTHING
    if attempt.record.fallback:
        spec = spec.at(attempt.record.fallback)
    input_tokens, output_tokens = outcome.input_tokens, outcome.output_tokens
    if input_tokens is None or output_tokens is None:
        if not spec.metered:
            input_tokens = input_bound(definition, session, operation) // 4
            output_tokens = min(
                byte_length(outcome.text) // 4 + 16 * len(outcome.calls), reserved.tokens - input_tokens
            )
        elif outcome.disposition == "failed_definite":
            input_tokens = output_tokens = 0
        else:
            return Amount(0, 1, milliseconds), Amount(reserved.tokens, 0, 0, reserved.nanodollars)
    return Amount(input_tokens + output_tokens, 1, milliseconds, _dollars(spec, input_tokens, output_tokens)), NOTHING
