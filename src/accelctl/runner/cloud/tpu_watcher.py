"""Looks after one job's TPU from a small machine beside it. It exits only when Google says that the TPU is gone.

Its order came in its start-up script, which the job cannot alter. The queued resource has the same name in every
attempt, so Google itself refuses a second one in a zone.
"""

import json
import re
import time
import uuid
from contextlib import suppress
from typing import Dict, Optional, Tuple

from ..spec import Verdict, WaitCause
from ..store import ranges
from ..system.files import Json
from ..task import verdicts
from . import ledger, tpu_rules, web
from .after import Parents
from .bucket import Bucket, in_parallel
from .gang import Gang
from .ledger import Ledger
from .tpu_rules import ATTEMPT, ATTEMPT_LABEL, Book, Facts, Resource, Step

_TASK = ranges.SOLE_TASK
_PASSING = re.compile(r"(?i)quota|capacity|expired|exhausted|per minute")


class TpuWatcher:
    def __init__(self, order: Json) -> None:
        self._order, self._spec = order, order["spec"]
        self._send = web.HttpClient().exchange
        self._book = Ledger(Bucket(self._send, order["storage"], order["run_dir"]))
        self._parents = Parents(self._book.run, order["after"])
        self._offers: Dict[str, Json] = {each["zone"]: each for each in order["offers"]}
        #: By zone: when it last refused, in what words, and whether for good.
        self._refusals: Dict[str, Tuple[float, str, bool]] = {}
        #: When each attempt's TPU became active, and the last attempt for which the bucket has that too.
        self._active: Dict[int, float] = {}
        self._marked = 0
        #: The same for a TPU that was deleted with no word from the bucket, after which nothing is left to do.
        self._given_up: Optional[float] = None
        self._zone: Optional[str] = None
        self._note: Optional[str] = None
        self._asked: Optional[Tuple[str, int]] = None

    def _address(self, zone: str, collection: str = "queuedResources", name: Optional[str] = None) -> str:
        place = "{tpu}v2/projects/{project}/locations/".format(**self._order)
        return "{}{}/{}/{}".format(place, zone, collection, name or self._order["name"])

    def _get(self, address: str) -> Optional[Json]:
        reply = self._send("GET", address, None, {}, (404,))
        return None if reply.status == 404 else dict(json.loads(reply.data.decode()))

    def _is_closed(self, zone: str, said: str) -> bool:
        """For a zone that refuses even a look. It holds nothing of ours, unless a watcher has ever asked there."""
        with suppress(OSError):
            if zone != self._zone and self._book.run.read("asked/" + zone) is None:
                self._refusals.setdefault(zone, (time.monotonic(), said, True))
                return True
        return False

    def _look_in(self, zone: str) -> Tuple[Optional[Resource], bool]:
        """What is there, and whether that is known."""
        try:
            found = self._get(self._address(zone))
        except OSError as error:
            return None, web.is_lasting(error) and self._is_closed(zone, str(error))
        if found is None:
            return None, True
        self._zone = zone
        state, labels = found.get("state", {}), found["tpu"]["nodeSpec"][0]["node"]["labels"]
        error_text = state.get("failedData", {}).get("error", {}).get("message", "")
        by_user = state.get("stateInitiator") == "USER"
        return Resource(zone, state.get("state", ""), int(labels[ATTEMPT_LABEL]), by_user, error_text), True

    def _nodes_are_ready(self, zone: str) -> bool:
        nodes = in_parallel(lambda name: self._get(self._address(zone, "nodes", name)), self._order["nodes"])
        return all(node and node.get("state") == "READY" for node in nodes)

    def _with_book(self, facts: Facts) -> Facts:
        survey = self._book.survey()
        history = survey.histories.get(_TASK, [])
        number, start = ledger.current_number(history), ledger.running(history)
        if not survey.exists or ledger.has_result(history):
            return facts._replace(book=Book(survey.exists, survey.stop, history))
        crew = Gang(self._book.run, _TASK, number)
        live = [each for each in facts.resources if each.attempt == number and each.state == "ACTIVE"]
        since = self._active.get(number) if self._marked == number else None
        if since is None:
            since = crew.active_since(self._active.get(number))
            if since is not None:
                self._marked, self._active[number] = number, min(since, self._active.get(number, since))
        view = crew.view() if start else None
        is_silent = start and view and view.silent(start, facts.now - self._spec["cloud"]["max_silence"])
        is_late = not start and facts.now > self._active.get(number, facts.now) + self._spec["cloud"]["setup_time"]
        is_ready = self._nodes_are_ready(live[0].zone) if (is_silent or is_late) and live else True
        book = Book(True, survey.stop, history, view)
        return facts._replace(book=book, active_since=self._active.get(number), nodes_are_ready=is_ready)

    def _gather(self) -> Facts:
        looks, now = in_parallel(self._look_in, self._offers), time.time()
        resources = [resource for resource, _ in looks if resource]
        for each in resources:
            if each.state == "ACTIVE":
                self._active.setdefault(each.attempt, now)
            elif each.state == "FAILED":
                self._refused(each.zone, each.error, is_lasting=False)
        since = min((self._active[each.attempt] for each in resources if each.attempt in self._active), default=None)
        facts = Facts(now, resources, all(is_known for _, is_known in looks), None, since or self._given_up)
        try:
            return self._with_book(facts)
        except Exception as error:  # the job can write anything there
            web.complain(error)
            return facts

    def _refused(self, zone: str, said: str, is_lasting: bool) -> None:
        self._refusals[zone] = time.monotonic(), said, is_lasting and not _PASSING.search(said)
        self._asked = None
        self._tell("waiting-for-tpu", f"waiting for a TPU: {zone} refused it: {said}")

    def _tell(self, cause: WaitCause, note: str) -> None:
        if note != self._note:
            with suppress(OSError):
                self._book.write_note(cause, note)
                self._note = note

    def _may_start(self, book: Book) -> bool:
        reason, failure = (None, None) if book.history else self._parents.look()
        if failure:
            self._close(book, failure)
        elif reason:
            self._tell("waiting-for-parent", reason)
        return not (failure or reason)

    def _create(self, book: Book) -> None:
        """In the cheapest zone that has not refused lately."""
        refusals, rest = self._refusals, self._spec["cloud"]["max_silence"] / 3
        hopeful = [zone for zone in self._offers if zone not in refusals or not refusals[zone][2]]
        if not hopeful:
            said = "; ".join(f"{zone}: {text}" for zone, (_, text, _) in refusals.items())
            self._close(book, verdicts.failed("refused", "Google refused its TPU: " + said))
        rested = [zone for zone in hopeful if zone not in refusals or time.monotonic() - refusals[zone][0] > rest]
        if not rested:
            return
        zone = min(rested, key=lambda each: refusals.get(each, (0.0,))[0])
        # Zones that are yet to be tried share what is left of the wait, since none tells whether it has stock.
        now, untried = time.time(), sum(each not in refusals for each in hopeful)
        share = (ledger.latest_start(self._spec, book.history) - now) / max(untried, 1)
        offer, until = self._offers[zone], time.gmtime(now + share + 1)
        body = dict(offer["body"], queueingPolicy={"validUntilTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", until)})
        text = json.dumps(body).replace(ATTEMPT, str(len(book.history) + 1))
        address = "{}&requestId={}".format(offer["url"], uuid.uuid4())
        if self._asked == (zone, len(book.history)):
            self._refused(zone, "it accepted the request and then dropped it", is_lasting=False)
            return
        self._book.run.create("asked/" + zone, True)
        reply = self._send("POST", address, text.encode(), web.JSON, (400, 403, 404, 409, 429))
        if reply.status < 400 or reply.status == 409:
            self._asked = zone, len(book.history)
        elif "per minute" not in str(web.HttpError(reply)):
            self._refused(zone, str(web.HttpError(reply)), is_lasting=reply.status != 429)

    def _close(self, book: Book, outcome: Verdict) -> None:
        event = ledger.ending(self._spec, book.history, outcome, time.time())
        since = self._active.get(ledger.current_number(book.history))
        if since is not None and self._zone:
            event.update(booted=since, hourly=self._offers[self._zone]["hourly"])
        self._book.close(_TASK, book.history, event)

    def _delete(self, resource: Resource) -> None:
        """Google refuses while it is making or ending the TPU, and the next round tries again."""
        if resource.state != "DELETING":
            address = f"{self._address(resource.zone)}?force=true&requestId={uuid.uuid4()}"
            self._send("DELETE", address, None, {}, (400, 404, 409))

    def _carry_out(self, step: Step, facts: Facts) -> None:
        book = facts.book
        if step.action == tpu_rules.DELETE:
            self._given_up = None if book else facts.active_since
            in_parallel(self._delete, facts.resources)
        elif book and step.action == tpu_rules.CREATE:
            if self._may_start(book):
                self._create(book)
        elif book and step.outcome and step.action == tpu_rules.HALT:
            Gang(self._book.run, _TASK, len(book.history)).halt(step.outcome, facts.now)
        elif book and step.outcome:
            self._close(book, step.outcome)
        elif book and facts.resources and not ledger.running(book.history):
            self._tell(*_waiting_for(facts.resources[0]))

    def _act(self, facts: Facts) -> Step:
        try:
            step = tpu_rules.decide(self._spec, facts)
            self._carry_out(step, facts)
        except Exception as error:  # a crash would come again at each restart, and leave the TPU with no watcher
            web.complain(error)
            # Money must stop even if the bucket makes no sense or the result cannot be recorded.
            facts = facts._replace(book=None)
            step = tpu_rules.decide(self._spec, facts)
            with suppress(OSError):
                self._carry_out(step, facts)
        return step

    def serve(self) -> int:
        tick, last = self._spec["cloud"]["max_silence"] / 20, None
        pauses = web.pauses(tick)
        while True:
            facts = self._gather()
            step = self._act(facts)
            if step.action == tpu_rules.EXIT:
                with suppress(OSError):
                    self._book.run.delete(ledger.ENVIRONMENT)
                return 0
            if (step.action, facts.resources) != last:
                last, pauses = (step.action, facts.resources), web.pauses(tick)
            time.sleep(next(pauses))


def _waiting_for(resource: Resource) -> Tuple[WaitCause, str]:
    if resource.state in ("PROVISIONING", "ACTIVE"):
        return "waiting-for-resources", f"waiting for its TPU in {resource.zone} to start"
    return "waiting-for-tpu", f"waiting for a TPU: {resource.zone} has none to give yet"
