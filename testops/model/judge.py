"""What a worker does with one batch: each node alone, and then runs of them."""

import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

import backend
from testops import check
from testops.check import Evidence, Result, Status
from testops.data.inputs import generator, plain
from testops.files import bundle
from testops.ggml_nodes.cases import NodeCase
from testops.judging.oracle import compare
from testops.model import runs
from testops.model.batches import Saved
from testops.model.bench import Bench
from testops.model.placing import case_with_inputs
from testops.model.recording import Step
from testops.model.sampling import sample
from testops.running.backends import Spec
from testops.spec.params import CaseError
from testops.spec.values import Value


@dataclass(frozen=True)
class Task:
    spec: Spec
    path: Path
    graph: int
    seed: int
    bundles: Path
    reported: frozenset[str]  # kinds of failure that need no other bundle
    fatal: frozenset[str]  # kinds that have crashed or hung, and are not tried again
    is_repeat: bool  # an earlier graph had the same nodes and shapes

    @property
    def marker(self) -> Path:
        """Holds the span that is being judged, for when the worker is lost."""
        return self.path.with_suffix(".span")

    @property
    def journal(self) -> Path:
        """Each finding goes here at once, so that none is lost with the worker."""
        return self.path.with_suffix(".found")

    def findings(self) -> Iterator[Finding]:
        with self.journal.open("rb") as file, suppress(EOFError):
            while True:
                yield pickle.load(file)


@dataclass(frozen=True)
class Finding:
    """On one node, or one run."""

    steps: Sequence[Step]
    result: Result
    share: float = 0.0  # the worst error, as a share of its bound
    case: str = ""  # this and the rest only for a failure
    bundle: Path | None = None
    notes: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return kind_of(self.steps)


def kind_of(steps: Sequence[Step]) -> str:
    """Failures of one kind are taken for one fault."""
    return "a long run" if runs.is_deep(steps) else "+".join(step.op for step in steps)


def with_bundle(task: Task, finding: Finding, case: NodeCase, evidence: Evidence) -> Finding:
    finding = replace(finding, case=str(case))
    if finding.kind in task.reported:
        return finding
    try:
        task.bundles.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=task.bundles) as name:
            staging = task.bundles / Path(name).name
            return replace(
                finding, bundle=bundle.save(staging, case, task.seed, task.spec.name, evidence)
            )
    except OSError as error:
        note = f"no bundle was saved in {task.bundles}: {error.strerror}"
        return replace(finding, notes=(*finding.notes, note))


class _Judge:
    def __init__(self, task: Task, marker: BinaryIO) -> None:
        self._marker = marker
        self._task, self._saved, self._device = task, Saved(task.path), task.spec.open()
        self._batch = self._saved.batch
        self._strict = self._device.name in check.STRICT_BACKENDS

    def findings(self) -> Iterator[Finding]:
        steps, lead = self._batch.steps, self._batch.lead
        sound = set()
        for index in range(lead, len(steps)):
            yield (finding := self._node(index))
            if finding.result.status is Status.OK:
                sound.add(index)
        if self._task.is_repeat:  # what a backend fuses and reuses follows from the shapes
            return
        # The lead's nodes are the last batch's to judge, and may be what is wrong with a run.
        suspects = self._task.reported | self._task.fatal
        sound |= {i for i in range(lead) if steps[i].op not in suspects or self._is_sound(i)}
        for span in runs.spans(self._batch, sound):
            run = steps[span.start : span.stop]
            if any(f"+{kind}+" in f"+{kind_of(run)}+" for kind in self._task.fatal):
                continue
            if self._run_is_right(span):
                yield Finding(run, Result(Status.OK))
            elif unsound := {i for i in span if i < lead and not self._is_sound(i)}:
                sound -= unsound
            else:
                span = self._smallest(span)
                sound -= set(span)
                if span.stop > lead:
                    yield self._failure(span, "a result other than that of its nodes one by one")

    def _is_sound(self, index: int) -> bool:
        return self._node(index, explain=False).result.status is Status.OK

    def _set_up(self, span: range) -> tuple[NodeCase, dict[str, Value], Bench]:
        os.pwrite(self._marker.fileno(), f"{span.start:9} {span.stop:9}".encode(), 0)
        case, values = case_with_inputs(self._saved, span)
        return case, values, Bench(case, values)

    def _node(self, index: int, explain: bool = True) -> Finding:
        step, span = self._batch.steps[index], range(index, index + 1)
        if step.obstacle or step.op in self._task.fatal:
            reason = step.obstacle or f"an earlier {step.op} crashed or hung"
            return Finding([step], Result(Status.SKIPPED, reason))
        try:
            case, values, bench = self._set_up(span)
            rng = generator(self._task.seed, f"{self._task.graph} {step.position}")
            part = sample(case, values, rng, self._task.is_repeat)
            expected = (Bench(*part[:2]) if part else bench).expectations(self._strict)
        except (CaseError, backend.InvalidArgument) as error:
            return Finding([step], Result(Status.SKIPPED, str(error)))
        share = np.inf
        try:
            for node in bench.nodes:
                if not (answer := self._device.supports_op(node)):
                    raise backend.Unsupported(getattr(answer, "reason", ""))
            outputs = bench.run(self._device)
        except backend.Unsupported as error:
            return Finding([step], Result(Status.NOT_SUPPORTED, str(error)))
        except Exception as error:
            symptom = f"{type(error).__name__}: {error}"
        else:
            picked = {n: (part.pick if part else plain)(y) for n, y in outputs.items()}
            actual = {name: y for name, y in picked.items() if y is not None}
            comparisons = compare(expected, actual) if len(actual) == len(picked) else []
            share = max((float(c.excess().max(initial=0)) for c in comparisons), default=np.inf)
            symptom = f"an error of {share:.3g} times its bound"
        if share <= 1:
            return Finding([step], Result(Status.OK), share)
        if not explain:
            return Finding([step], Result(Status.FAIL, symptom), share)
        return replace(self._failure(span, symptom), share=share)

    def _run_is_right(self, span: range) -> bool:
        steps = self._batch.steps[span.start : span.stop]
        return runs.is_right(self._set_up(span)[2], steps, self._device, self._strict)

    def _smallest(self, span: range) -> range:
        while len(span) > 2 and not self._run_is_right(span[:-1]):
            span = span[:-1]
        while len(span) > 2 and not self._run_is_right(span[1:]):
            span = span[1:]
        return span

    def _failure(self, span: range, symptom: str) -> Finding:
        """Runs the span again as `replay` will, with every row judged."""
        steps = self._batch.steps[span.start : span.stop]
        if kind_of(steps) in self._task.reported:
            return Finding(steps, Result(Status.FAIL, symptom), np.inf)
        case, values, _ = self._set_up(span)
        evidence = check.examine(case, self._device, self._task.seed, values)
        if evidence.result.status is not Status.FAIL:
            evidence = Evidence(
                Result(Status.FAIL, f"{symptom}, though it passed when it was run again")
            )
        evidence.inputs = values
        finding = Finding(steps, evidence.result, np.inf)
        return with_bundle(self._task, finding, case, evidence)


def judge(task: Task) -> None:
    with task.journal.open("wb", buffering=0) as file, task.marker.open("wb") as marker:
        for finding in _Judge(task, marker).findings():
            file.write(pickle.dumps(finding))
