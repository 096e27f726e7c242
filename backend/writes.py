"""Which of the writes that were made belong to a plan, though no output uses their results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from backend.errors import InvalidValue
from backend.extents import Extent
from backend.journal import Journal, Page, note_write
from backend.locks import Lock
from backend.tensor import Buffer, Tensor

_serial = attrgetter("serial")
_lock = Lock()  # graphs that several threads make may share a journal, through their weights


def _touched(node: Tensor) -> Iterator[Buffer]:
    return (x.buffer for x in (*node.sources, *node.targets) if x is not None)


def _lasting_targets(node: Tensor) -> list[Buffer]:
    return [target.buffer for target in node.targets if target.buffer.array is not None]


def _roots(node: Tensor) -> list[Buffer]:
    return [x.buffer.root or x.buffer for x in node.sources if x is not None]


def _ancestry(starts: Iterable[Tensor], wanted: Callable[[Tensor], bool]) -> list[Tensor]:
    """`starts` and what they are made from, as far back as is `wanted`, oldest first."""
    found, pending = set(), list(starts)
    while pending:
        tensor = pending.pop()
        if tensor not in found and wanted(tensor):
            found.add(tensor)
            pending += (x for x in tensor.sources + tensor.targets if x is not None)
    return sorted(found, key=_serial)


def record(results: Iterable[Tensor], since: int) -> None:
    """Enters in the journals the nodes that one call of an op has made after serial `since`."""
    for node in _ancestry(results, lambda tensor: tensor.serial > since):
        if node.is_computed and node.pages is None:
            with _lock():
                _record(node)


def _record(node: Tensor) -> None:
    roots = _roots(node)
    root = next((each for each in roots if each.kind == "input"), roots[0] if roots else None)
    for buffer in (output.buffer for output in node.outputs):
        if buffer.kind == "temporary" and node.targets:
            buffer.writes.append(node)
        elif buffer.kind == "temporary":
            buffer.root = root
    if lasting := _lasting_targets(node):
        # The leaves that it comes from hold it too, for a plan that never reads this state.
        for buffer in (*lasting, *roots):
            if buffer.journal:
                buffer.journal.page.writes[node] = None
        for buffer in lasting:
            assert buffer.journal and buffer.array is not None
            buffer.journal.page.inherited = []
            note_write(buffer.journal, buffer.array, root is not None and root.kind == "input")
    # The targets' pages come last.
    node.pages = tuple(buffer.journal.page for buffer in _touched(node) if buffer.journal)


class _Reach:
    """Some tensors, what they are made from, and the writes to intermediates that they see."""

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self.tensors: set[Tensor] = set()
        self._seen_writes: dict[Buffer, int] = {}
        self.take(*self.beyond([*outputs, *(w for y in outputs for w in y.buffer.writes)]))

    def beyond(self, starts: Iterable[Tensor]) -> tuple[set[Tensor], dict[Buffer, int]]:
        """What `starts` would add."""
        added: set[Tensor] = set()
        counts: dict[Buffer, int] = {}
        pending = list(starts)
        while pending:
            tensor = pending.pop()
            if tensor in self.tensors or tensor in added:
                continue
            added.add(tensor)
            pending += (x for x in tensor.sources + tensor.targets if x is not None)
            for buffer in _touched(tensor):
                if writes := buffer.writes:
                    count = counts.get(buffer, self._seen_writes.get(buffer, 0))
                    while count < len(writes) and writes[count].serial < tensor.serial:
                        pending.append(writes[count])
                        count += 1
                    counts[buffer] = count
        return added, counts

    def take(self, added: set[Tensor], counts: dict[Buffer, int]) -> None:
        self.tensors |= added
        self._seen_writes |= counts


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


def _adopt(reach: _Reach, pages: set[Page]) -> None:
    """Adds the writes to state that need no input or extent beyond those that the plan has."""
    given, leaves = _arguments(reach.tensors), {tensor.buffer for tensor in reach.tensors}
    unread = set(pages)
    foreign: dict[Tensor, bool] = {}
    while unread:
        inherited = {write for page in unread for write in page.inherited}
        candidates = inherited.union(*(page.writes for page in unread))
        listed = {write for page in unread for write in page.listers}
        unread = set()
        for write in sorted(candidates - reach.tensors, key=_serial):
            assert write.pages
            touched = not pages.isdisjoint(write.pages[-len(_lasting_targets(write)) :])
            touched = touched or write in inherited
            if not touched and (write in listed or leaves.isdisjoint(_roots(write))):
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
    for tensor in _ancestry([write], lambda x: x not in known):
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
    own = _journals(tensor for tensor in used if _lasting_targets(tensor))
    listed = {y.sources[0] if y.op == "VIEW" else y for y in outputs}
    read, takes_inputs = _journals(used), any(tensor.op == "INPUT" for tensor in used)

    def is_doubtful(write: Tensor) -> bool:
        journals = _journals(write.targets)
        unfed = all(root.kind != "input" for root in _roots(write))
        return bool(journals & own or (journals & read and takes_inputs and unfed))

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
    taken = {tensor for tensor in used | adopted if _lasting_targets(tensor)}
    owned, written = _journals(taken & used), _journals(x for w in taken for x in w.targets)
    for journal in _journals(used | adopted):
        old, new = journal.page, Page()
        if not old.lost and taken.isdisjoint(old.writes):
            continue
        new.writes = {write: None for write in old.writes if write not in taken}
        new.listers, new.adopters = (
            {write: claims[write] for write in new.writes if write in claims}
            for claims in (old.listers, old.adopters)
        )
        if journal not in written:
            new.inherited = old.inherited
            journal.page = new
            continue
        if journal not in owned:
            new.inherited = [
                w for w in old.writes if w in taken and journal in _journals(w.targets)
            ]
        journal.turn(new)


def needed(outputs: Sequence[Tensor]) -> set[Tensor]:
    """The tensors of the plan for `outputs`. Its writes to state are marked as taken."""
    with _lock():
        return _take(outputs)


def _take(outputs: Sequence[Tensor]) -> set[Tensor]:
    reach = _Reach(outputs)
    used = set(reach.tensors)
    pages = _pages(used) | {
        journal.page for journal in _journals(y for y in outputs if _is_leaf(y))
    }
    if any(page.lost for page in pages):
        for journal in _journals(used):
            journal.turn(journal.page)
        for page in pages:
            page.lost = False
        raise InvalidValue(
            "an earlier node writes to an array of this graph, but nothing kept that node; "
            "make state(array) once, and use it for every write and read"
        )
    if any(page.writes or page.inherited for page in pages):
        _adopt(reach, pages)
        adopted = reach.tensors - used
        _refuse_shared_writes(outputs, used, adopted, pages)
        _turn_pages(used, adopted)
    return reach.tensors


def _is_leaf(tensor: Tensor) -> bool:
    base = tensor.sources[0] if tensor.op == "VIEW" else tensor
    return base is not None and not base.is_computed
