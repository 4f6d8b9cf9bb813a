"""The watcher's and the gang's decisions."""

from hypothesis import given
from hypothesis import strategies as st

from accelctl.runner.cloud import after, gang, ledger, tpu_rules
from accelctl.runner.cloud.gang import View
from accelctl.runner.cloud.tpu_rules import CLOSE, CREATE, DELETE, EXIT, HALT, WAIT, Book, Facts, Resource, decide

LIMITS = {"setup_time": 20, "save_grace": 10, "max_silence": 5, "expires": 100, "deadline": 400}
SPEC = {"cloud": LIMITS, "time_limit": 60, "retries": 2, "retry_on_timeout": False, "grace": 1}
START = {"attempt": 1, "started": 10, "limit": 60, "hosts": ["a", "b"]}
CUT = {**START, "interrupted": {"state": "failed", "reason": "lost", "ended": 30}, "ran": 20}
OK, BAD = {"state": "succeeded", "exit_code": 0, "ran": 3}, {"state": "failed", "reason": "crashed", "exit_code": 1}
STOP = {"state": "cancelled", "reason": "it was cancelled", "ended": 15}
STATES = [
    "CREATING",
    "WAITING_FOR_RESOURCES",
    "PROVISIONING",
    "ACTIVE",
    "SUSPENDING",
    "SUSPENDED",
    "FAILED",
    "DELETING",
]

moments = st.integers(0, 500)
ranks = st.sampled_from([0, 1])
views = st.builds(View, st.dictionaries(ranks, moments), st.dictionaries(ranks, st.sampled_from([OK, BAD])), st.none())
histories = st.sampled_from([[], [START], [CUT], [CUT, {**START, "attempt": 2}], [{**START, **OK}]])
books = st.builds(Book, st.booleans(), st.sampled_from([None, STOP]), histories, views)
resources = st.builds(Resource, st.just("z"), st.sampled_from(STATES), st.integers(1, 2), st.booleans())
any_facts = st.builds(
    Facts, moments, st.lists(resources, max_size=2), st.booleans(), st.none() | books, st.none() | moments
)


def running(now, view, stop=None, state="ACTIVE", **more):
    return decide(SPEC, Facts(now, [Resource("z", state, 1)], True, Book(True, stop, [START], view), 5, **more))


@given(any_facts)
def test_the_watcher_never_makes_a_second_tpu_or_leaves_one_behind(facts):
    action, book = decide(SPEC, facts).action, facts.book
    if action in (CREATE, EXIT):
        assert (facts.resources, facts.is_complete) == ([], True)
    if action == CREATE:
        assert (
            book.exists and not book.stop and not ledger.has_result(book.history) and not ledger.running(book.history)
        )
    if facts.resources and facts.now > LIMITS["deadline"]:
        assert action in (DELETE, CLOSE)


@given(any_facts)
def test_the_tpu_of_a_running_attempt_is_deleted_only_after_its_end_is_recorded(facts):
    book = facts.book
    if (
        book
        and book.exists
        and ledger.running(book.history)
        and [each.attempt for each in facts.resources] == [len(book.history)]
    ):
        assert decide(SPEC, facts).action != DELETE


def test_a_stopped_job_gets_its_grace_period_and_no_more():
    assert running(26, View({0: 26, 1: 26}, {}, None), STOP).action == WAIT
    action, outcome = running(27, View({0: 27, 1: 27}, {}, None), STOP)
    assert (action, outcome["state"]) == (CLOSE, "cancelled")
    assert running(82, View({0: 82, 1: 82}, {}, None)).outcome["state"] == "timeout"


def test_silence_is_a_hang_unless_google_has_taken_the_node():
    view = View({0: 20, 1: 12}, {}, None)
    action, hang = running(20, view)
    assert (action, "b hung" in hang["reason"], "lost" in hang) == (HALT, True, False)
    assert running(20, view, nodes_are_ready=False).outcome["lost"]
    assert running(20, view, state="SUSPENDING").action == WAIT
    assert running(20, view._replace(done={0: BAD}), state="SUSPENDED").outcome["lost"]
    assert running(20, view._replace(done={0: OK, 1: OK}), state="SUSPENDED").outcome["state"] == "succeeded"


def test_a_loss_is_tried_again_only_with_retries_and_time_left():
    lost = gang.outcome(START, View({0: 20, 1: 18}, {0: BAD}, BAD), None, silence_is_loss=True)
    assert (lost["lost"], lost["ran"]) == (True, 8)
    assert "interrupted" in ledger.ending(SPEC, [CUT, START], lost, 0)
    assert ledger.ending(SPEC, [CUT, CUT, START], lost, 0)["state"] == "failed"
    assert ledger.ending(SPEC, [CUT, START], {**lost, "ran": 40}, 0)["state"] == "timeout"
    assert ledger.ending(SPEC, [START], BAD, 0)["state"] == "failed"
    assert tpu_rules.decide(SPEC, Facts(151, [], True, Book(True, None, [CUT]))).action == CLOSE
    assert tpu_rules.decide(SPEC, Facts(150, [], True, Book(True, None, [CUT]))).action == CREATE


def test_a_tpu_that_is_preempted_during_set_up_is_asked_for_again():
    def late(**more):
        return decide(SPEC, Facts(26, [Resource("z", "ACTIVE", 1)], True, Book(True, None, []), 5, **more)).outcome

    assert ("set-up failed" in late()["reason"], late(nodes_are_ready=False)["lost"]) == (True, True)


def test_a_parent_lets_a_job_start_only_once_it_has_ended():
    def standing(history, is_stopped=False, now=0):
        return [
            after.standing({"needs_success": each, "deadline": 9}, history, is_stopped, now) for each in (True, False)
        ]

    assert standing([]) == standing([CUT]) == standing([START], True) == [None, None]
    assert standing([CUT, {**START, **OK}]) == standing([{**START, **OK}], True, 10) == [True, True]
    assert standing([{**START, **BAD}]) == standing([], True) == standing([START], now=10) == [False, True]
