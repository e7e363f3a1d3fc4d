"""What a server's error means. Providers share few codes and misuse statuses, so their words are read as well."""

import re
from dataclasses import dataclass

from ..domain.values import as_text
from .errors import Kind, ModelError, ServerError
from .waits import requested_wait

_MAX_CLUE_CHARS = 4000


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_BAD_CALL = _any_of(
    r"tool_use_failed|output_parse_failed|tool call validation failed|failed to call a function",
    r"malformed_(function|tool)_(call|use)|unexpected_tool_call|(error parsing|failed to parse) tool call",
)
_QUOTA = _any_of(r"insufficient[_ ](quota|balance|credits)|billing_error|credit balance is too low")
_RATE_LIMIT = _any_of(r"rate.?limit|too.many.requests|resource_exhausted")
_NEVER_FITS = _any_of(r"request too large")
_FILTER = _any_of(
    r"content[_ ](filter|policy|management policy|moderation|exists risk)|ResponsibleAIPolicy|policy_violation",
    r"(usage|safety) (polic|guideline|system)|(cyber|bio)_policy|was flagged|moderation_blocked|considered high risk",
    r"prohibited_content|data_?inspection_?failed|guardrail_intervened|for safety reasons",
)
_KEY = _any_of(r"authentication_error|permission_error|(invalid|incorrect).api.key|api.key.(not valid|invalid)")
_CONTENT = _any_of(
    r"(?<![a-z-])(images?|vision|multi-?modal|mmproj|pdf)(?![a-z-])",
    r"(content|media|mime)[_ ]type|content.{0,12} must be a string",
)
_OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size|context_window_exceeded|request_too_large",
    r"(prompt|input) (is )?too long|maximum (context|prompt|model) length|too large for model",
    r"exceed\w* (\w+ ){0,4}context(?! deadline| cancel)",
    r"context (length|window|size) (\w+ ){0,3}exceed|greater than the context length",
    r"input token count.{0,40}exceeds|reduce the length of the messages|exceeded model token limit",
    r"prompt token count of \d+ exceeds|range of input length|`inputs` tokens \+",
)
_LIMIT_NAME = r"max_?(completion_|output_?|new_)?tokens"
_TOO_LARGE = r"(too (large|big|high)|exceeds|(must|should) be (less|at most|<))"
_LIMIT_TOO_LARGE = _any_of(
    rf"{_LIMIT_NAME}\W{{0,4}}(\(?=?\d+\)? )?(value )?(is )?{_TOO_LARGE}",
    rf"{_LIMIT_NAME}\W{{0,4}}\d+ (>|cannot be greater)|(valid )?range of {_LIMIT_NAME}",
    rf"{_LIMIT_NAME}\W{{0,4}}integer above maximum",
)
_INPUT_SIZE = _any_of(
    r"(\d+) (?:in the messages|in your prompt|of text input|`?inputs?`? tokens|tokens from the input)",
    r"(\d+) \+ \d+ >",
)
_OUTPUT_SIZE = _any_of(
    r"(\d+) (?:(?:tokens )?(?:in|for) the (?:completion|output)|output tokens|`max_new_tokens`)",
    r"too large: (\d+)|\d+ \+ (\d+) >",
)
_MODEL = _any_of(
    r"model_not_found|not_found_error|DeploymentNotFound|model_decommissioned|(unknown|invalid|not a valid) model",
    r"\bmodel( \S+)? (does not exist|not exist|not found|is not found)",
)
_INVALID = _any_of(r"invalid_(request|prompt|base64)|bad_?request")
_TEMPLATE = _any_of(r"roles must alternate|jinja|raise_exception|(unexpected|expected last) role")
_OUTAGE = _any_of(
    r"overload|unavailable|capacity|\bbusy|timed?.?out|deadline|temporar|try again|retry|loading",
    r"(server|api|provider|returned).error|internal|upstream|gateway|connection",
)
_PAGE = _any_of(r"\A\s*<|<(!doctype|html|head|body)\b")


@dataclass(frozen=True)
class _Complaint:
    """The parts of an error's body, wherever this server puts them."""

    status: int | None
    said: str
    clues: str
    """Its codes and its words, to search."""
    generation: str
    """What the model wrote, if that is what the server refused. It is no clue, as it could say anything."""
    is_json: bool
    claims_success: bool
    """Whether it is the whole body of a response with a status such as 200."""


def classify(error: ServerError, key_setting: str, model_id: str) -> ModelError:
    complaint = _read(error, model_id)
    kind, advice = _diagnose(complaint, error.headers.get("x-should-retry"), key_setting)
    where = "in place of a reply" if complaint.claims_success else "in its stream"
    reason = f"HTTP {complaint.status}" if complaint.status else f"an error {where}"
    message = " ".join(filter(None, (f"The model server sent {reason}.", advice, f"It said: {complaint.said}")))
    said = f"{complaint.said}\nfailed_generation: {complaint.generation}" if complaint.generation else complaint.said
    wait = requested_wait(error.headers, as_text(error.body or "")[: 4 * _MAX_CLUE_CHARS])
    return ModelError(kind, message, wait, said=said, responded=True, status=complaint.status)


def _read(error: ServerError, model_id: str) -> _Complaint:
    body = error.body[0] if isinstance(error.body, list) and error.body else error.body  # Gemini sends a list.
    inner = body.get("error") or body if isinstance(body, dict) else body
    fields = inner if isinstance(inner, dict) else {}
    said = as_text(fields.get("message") or fields.get("detail") or inner or "no reason given")
    if isinstance(parameter := fields.get("param"), str) and parameter not in said:
        said += f" (parameter {parameter})"
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        said += f" ({as_text(metadata['raw'])})"  # A router's own message only says that its upstream failed.
    codes = [fields.get(name) for name in ("code", "status_code", "type", "status")]
    claims_success = error.status is not None and error.status < 300
    status = None if claims_success else error.status
    status = status or next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
    # A gateway's page, even one quoted by a router, speaks of images and policies whatever went wrong.
    words = _PAGE.split(said[:_MAX_CLUE_CHARS], maxsplit=1)[0]
    clues = " ".join([*map(str, filter(None, codes)), words])[:_MAX_CLUE_CHARS]
    # A model may be called "vision" or "llama3.2:image".
    clues = re.sub(rf"(?<![\w-]){re.escape(model_id)}(?![\w-])", "X", clues)
    generation = as_text(fields.get("failed_generation") or "")
    return _Complaint(status, said, clues, generation, isinstance(body, dict), claims_success)


def _diagnose(complaint: _Complaint, should_retry: str | None, key_setting: str) -> tuple[Kind, str]:
    """The kind of an error, and advice. The first rule that fits decides."""
    status, clues = complaint.status, complaint.clues
    too_long = "The conversation does not fit; check model.context_window."
    wrong_key = f"Put a valid key that may use this model in {key_setting}."

    if status and status > 501 and should_retry != "false":  # Even if it is the filter or the image service.
        return ("overflow", too_long) if complaint.is_json and _OVERFLOW.search(clues) else ("transient", "")
    if _BAD_CALL.search(clues):
        return "bad_call", "It refused the model's own tool call."
    if status == 402 or _QUOTA.search(clues):
        return "config", f"The account behind the key ({key_setting}) is out of credit; add some."
    if status == 401:
        return "config", wrong_key
    if status == 429 or (status is None and _RATE_LIMIT.search(clues)):
        if _NEVER_FITS.search(clues):  # One request is more than a whole minute's allowance, so no wait would help.
            return "overflow", "The request is larger than the account's rate limit; lower model.context_window."
        return "rejected" if should_retry == "false" else "transient", ""
    if _FILTER.search(clues):
        return "filtered", "Its content filter refused the request."
    if _asks_for_too_much_output(clues):
        return "config", "model.max_tokens is more than this model can write; lower it."
    if _OVERFLOW.search(clues):
        return "overflow", too_long
    if _CONTENT.search(clues):  # llama.cpp and Ollama refuse an image with a 500, and OpenRouter with a 404.
        return "rejected", ""
    if status == 413:
        return "overflow", too_long
    if status == 403 or _KEY.search(clues):
        return "config", wrong_key
    if status and 300 <= status < 400:
        return "config", "Redirects are not followed; set model.base_url to the final address."
    if status in (404, 405) or _MODEL.search(clues):
        return "config", "Check model.id, and that model.base_url serves model.protocol."
    if should_retry in ("true", "false"):
        return "transient" if should_retry == "true" else "rejected", ""
    if _TEMPLATE.search(clues):  # llama.cpp reports its chat template's refusal as a 500.
        return "rejected", ""
    if status is None:
        if _INVALID.search(clues):
            return "rejected", ""
        if complaint.claims_success and not _OUTAGE.search(clues):  # LM Studio answers so for a path that it lacks.
            return "config", "Check model.base_url and model.protocol."
        return "transient", ""
    return "transient" if status in (408, 409, 425, 498) or status >= 500 else "rejected", ""


def _asks_for_too_much_output(clues: str) -> bool:
    """Where input and output together pass the window, the larger is to blame: a summary shrinks only the input."""
    input_size, output_size = _figure(_INPUT_SIZE, clues), _figure(_OUTPUT_SIZE, clues)
    if input_size is not None and output_size is not None:
        return output_size >= input_size
    return bool(_LIMIT_TOO_LARGE.search(clues))


def _figure(pattern: re.Pattern[str], clues: str) -> int | None:
    found = pattern.search(clues)
    return int(next(filter(None, found.groups()))) if found else None
