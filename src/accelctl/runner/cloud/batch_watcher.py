"""The watcher of a GPU or CPU job that comes after others. It gives the job to Batch once they have ended.

Its order came in its start-up script, which no job can alter. The Batch job has a fixed name, so Google itself refuses
a second one from a watcher that was started again.
"""

import json
import time
from typing import Optional

from ..spec import Verdict
from ..system.files import Json
from ..task import verdicts
from . import ledger, web
from .after import Parents
from .bucket import Bucket
from .ledger import Ledger


class BatchWatcher:
    def __init__(self, order: Json) -> None:
        self._order, self._send = order, web.HttpClient().exchange
        self._book = Ledger(Bucket(self._send, order["storage"], order["run_dir"]))
        self._parents = Parents(self._book.run, order["after"])
        self._note: Optional[str] = None

    def _release(self) -> Optional[Verdict]:
        """A verdict if Batch will not have it."""
        body = json.dumps(self._order["body"]).encode()
        reply = self._send("POST", self._order["url"], body, web.JSON, (400, 403, 404, 409))
        if reply.status >= 400 and reply.status != 409:
            return verdicts.failed("refused", f"Batch refused it: {web.HttpError(reply)}")
        # One who cancelled it a moment ago found nothing in Batch.
        if self._book.is_stopped():
            self._send("POST", self._order["cancel"], b"{}", web.JSON, (400, 404, 409))
        return None

    def _step(self) -> bool:
        """Whether there is no more to do."""
        if self._book.is_stopped():
            return True
        reason, failure = self._parents.look()
        if reason and time.time() > self._order["until"]:
            failure = verdicts.failed("parent-failed", f"it was still {reason} when its watcher's time ran out")
        elif reason:
            if reason != self._note:
                self._book.write_note("waiting-for-parent", reason)
                self._note = reason
            return False
        failure = failure or self._release()
        if failure:
            self._book.stop(failure)
            self._book.run.delete(ledger.ENVIRONMENT)
        return True

    def serve(self) -> int:
        """Batch's own limit ends one that cannot reach the bucket."""
        pauses = web.pauses(self._order["pause"])
        while True:
            try:
                if self._step():
                    return 0
            except Exception as error:  # a job can write anything in the bucket
                web.complain(error)
            time.sleep(next(pauses))
