"""Which of the writes that were made belong to a plan, though no output uses their results."""

from collections.abc import Iterable, Sequence

from backend import unfed
from backend.buffer import Buffer
from backend.errors import InvalidValue
from backend.extents import Extent
from backend.journal import Journal, Page
from backend.locks import Lock
from backend.reach import Reach, ancestry, by_serial, lasting_targets, touched
from backend.tensor import Tensor, next_serial

_lock = Lock()  # graphs that several threads make may share a journal, through their weights


def _roots(node: Tensor) -> list[Buffer]:
    return [x.buffer.root or x.buffer for x in node.sources if x is not None]


def record(results: Iterable[Tensor], since: int) -> None:
    """Enters in the journals the nodes that one call of an op has made after serial `since`."""
    for node in ancestry(results, lambda tensor: tensor.serial > since):
        if node.is_computed and node.pages is None:
            with _lock():
                _record(node)


def _record(node: Tensor) -> None:
    roots = _roots(node)
    # A run-time number is an input too, but no other node shares its leaf.
    feed = next((each for each in roots if each.kind == "input" and each.journal), None)
    for buffer in (output.buffer for output in node.outputs):
        if buffer.kind == "temporary":
            buffer.root = feed or buffer.root or next(iter(roots), None)
            if node.targets:
                buffer.writes.append(node)
    if lasting := lasting_targets(node):
        # The leaves that it comes from hold it too, for a plan that never reads this state.
        for buffer in (*lasting, *roots):
            if buffer.journal:
                buffer.journal.page.writes[node] = None
        for buffer in lasting:
            assert buffer.journal
            buffer.journal.page.inherited = {}
            buffer.journal.is_written = True
        if feed is None:
            unfed.keep(node)
    # The targets' pages come last.
    node.pages = tuple(buffer.journal.page for buffer in touched(node) if buffer.journal)


def _arguments(tensors: Iterable[Tensor]) -> set[Tensor | Extent]:
    """What a run has to be given for these tensors."""
    found: set[Tensor | Extent] = set()
    for tensor in tensors:
        if tensor.op == "INPUT":
            found.add(tensor)
        for size in tensor.run_time_numbers():
            found.update(size.extents())
    return found


def _journals(tensors: Iterable[Tensor]) -> set[Journal]:
    return {tensor.buffer.journal for tensor in tensors if tensor.buffer.journal}


def _pages(tensors: Iterable[Tensor]) -> set[Page]:
    return {page for tensor in tensors for page in tensor.pages or ()}


def _inherited(pages: Iterable[Page], tensors: Iterable[Tensor]) -> set[Tensor]:
    """The writes that an earlier plan took, if this graph's leaf on their memory is older."""
    taken = {write: when for page in pages for write, when in page.inherited.items()}
    leaves = sorted(tensors, key=by_serial, reverse=True) if taken else []
    oldest = {leaf.buffer.journal: leaf.serial for leaf in leaves}
    return {
        write
        for write, when in taken.items()
        if any(oldest.get(journal, when) < when for journal in _journals(write.targets))
    }


def _adopt(reach: Reach, pages: set[Page], strays: set[Tensor]) -> None:
    """Adds the writes to state that need no input or extent beyond those that the plan has.

    `strays` come from the plan's leaves, though they may be on none of its pages.
    """
    given, leaves = _arguments(reach.tensors), {tensor.buffer for tensor in reach.tensors}
    unread = set(pages)
    foreign: dict[Tensor, bool] = {}
    while unread:
        inherited = _inherited(unread, reach.tensors)
        candidates = inherited.union(strays, *(page.writes for page in unread))
        listed = {write for page in unread | _pages(strays) for write in page.listers}
        unread = set()
        for write in sorted(candidates - reach.tensors, key=by_serial):
            assert write.pages
            in_plan = not pages.isdisjoint(write.pages[-len(lasting_targets(write)) :])
            in_plan = in_plan or write in inherited
            from_plan = write in strays or not leaves.isdisjoint(_roots(write))
            if not in_plan and (write in listed or not from_plan):
                continue
            if _is_foreign(write, given, foreign):
                continue
            added, counts = reach.beyond([write])
            if _arguments(added) <= given:
                reach.take(added, counts)
                unread |= _pages(added) - pages
                pages |= unread


def _is_foreign(write: Tensor, given: set[Tensor | Extent], known: dict[Tensor, bool]) -> bool:
    """Whether a write comes from more than is given. `known` keeps each tensor's answer."""
    for tensor in ancestry([write], lambda x: x not in known):
        parts = (known[x] for x in tensor.sources + tensor.targets if x is not None)
        known[tensor] = any(parts) or not _arguments([tensor]) <= given
    return known[write]


def _refuse_shared_writes(
    outputs: Sequence[Tensor], used: set[Tensor], adopted: set[Tensor], pages: set[Page]
) -> None:
    """One plan returns a write, and another, with a job of its own, would make it unasked.

    A step and a reset of one state look like that, and so does one graph compiled in two ways.
    """
    serials = {output.serial for output in outputs}
    own = _journals(tensor for tensor in used if lasting_targets(tensor))
    listed = {y.sources[0] if y.op == "VIEW" else y for y in outputs}
    read, takes_inputs = _journals(used), any(tensor.op == "INPUT" for tensor in used)

    def is_doubtful(write: Tensor) -> bool:
        journals = _journals(write.targets)
        fed = any(root.kind == "input" for root in _roots(write))
        return bool(journals & own or (journals & read and takes_inputs and not fed))

    claims = []
    for page in pages:
        for write in page.writes:
            if write in listed:
                claims.append((write, page.listers, page.adopters))
            elif write in adopted and is_doubtful(write):
                claims.append((write, page.adopters, page.listers))
    for write, _, theirs in claims:
        if write in theirs and serials.isdisjoint(theirs[write]):
            raise InvalidValue(
                f"cannot tell whether the write {write} belongs to one plan or to both; "
                "compile each plan before making the next one's nodes, or list it in both"
            )
    for write, ours, _ in claims:
        ours.setdefault(write, set()).update(serials)


def _turn_pages(used: set[Tensor], adopted: set[Tensor]) -> None:
    """Takes a plan's writes out of the way of the graphs that are made after it."""
    taken = {tensor for tensor in used | adopted if lasting_targets(tensor)}
    unfed.release(taken)
    owned, written = _journals(taken & used), _journals(x for w in taken for x in w.targets)
    for journal in _journals(used | adopted):
        old, new = journal.page, Page()
        if taken.isdisjoint(old.writes):
            continue
        new.writes = {write: None for write in old.writes if write not in taken}
        new.listers, new.adopters = (
            {write: claims[write] for write in new.writes if write in claims}
            for claims in (old.listers, old.adopters)
        )
        if journal not in written:
            new.inherited = old.inherited
        elif journal not in owned:
            made = (w for w in old.writes if w in taken and journal in _journals(w.targets))
            new.inherited = dict.fromkeys(made, next_serial())
        journal.page = new


def needed(outputs: Sequence[Tensor]) -> set[Tensor]:
    """The tensors of the plan for `outputs`. Its writes to state are marked as taken."""
    with _lock():
        return _take(outputs)


def _take(outputs: Sequence[Tensor]) -> set[Tensor]:
    reach = Reach(outputs)
    used = set(reach.tensors)
    pages = _pages(used) | {
        journal.page for journal in _journals(y for y in outputs if _is_leaf(y))
    }
    strays = unfed.made_from({tensor.buffer for tensor in used}) if pages else set()
    if strays or any(page.writes or page.inherited for page in pages):
        _adopt(reach, pages, strays)
        adopted = reach.tensors - used
        _refuse_shared_writes(outputs, used, adopted, pages)
        _turn_pages(used, adopted)
    return reach.tensors


def _is_leaf(tensor: Tensor) -> bool:
    base = tensor.sources[0] if tensor.op == "VIEW" else tensor
    return base is not None and not base.is_computed
