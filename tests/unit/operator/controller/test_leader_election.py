"""Leader election, on virtual time, against a store that is slow and at times unreachable."""

import asyncio
import contextlib
import copy
import itertools
import random

import pytest

from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.leader_election import Lease, LeaseLostError
from tests.support.operator.virtual_time import now, run


class LeaseClient:
    """One replica's client for the Lease, which is `store["lease"]`."""

    def __init__(self, store, delay=lambda: 0.01):
        self._store, self._delay, self.cut = store, delay, False
        self.requests = 0

    @contextlib.asynccontextmanager
    async def _request(self):
        self.requests += 1
        await asyncio.sleep(self._delay())
        if self.cut:
            raise ApiError("no answer")
        yield
        await asyncio.sleep(self._delay())

    async def get(self, *_):
        async with self._request():
            return copy.deepcopy(self._store.get("lease"))

    async def create(self, body):
        async with self._request():
            if "lease" in self._store:
                raise ApiError("exists", 409)
            self._store["lease"] = {"metadata": {"resourceVersion": 0}, "spec": body["spec"]}
            return copy.deepcopy(self._store["lease"])

    async def patch(self, _, patch):
        async with self._request():
            if "lease" not in self._store:
                raise ApiError("gone", 404)
            lease = self._store["lease"]
            if patch["metadata"] != lease["metadata"]:
                raise ApiError("changed", 409)
            lease["metadata"]["resourceVersion"] += 1
            lease["spec"] |= patch["spec"]
            return copy.deepcopy(lease)


async def pair():
    """A leader, its link and the task that renews for it; and the task in which a follower waits."""
    store = {}
    link = LeaseClient(store)
    leader = Lease(link, "home", "one", 15)
    await leader.acquire()
    following = asyncio.create_task(Lease(LeaseClient(store), "home", "two", 15).acquire())
    keeping = asyncio.create_task(leader.keep())
    await asyncio.sleep(101)
    assert not following.done()
    return leader, link, keeping, following


def may_write(lease):
    with contextlib.suppress(ApiError), lease.permit():
        return True
    return False


def test_a_leader_that_is_cut_off_stops_writing_before_it_is_replaced_and_then_gives_up():
    async def scenario():
        leader, link, keeping, following = await pair()
        link.cut, start = True, now()
        await asyncio.sleep(10)
        assert (may_write(leader), following.done()) == (False, False)
        await following
        assert 13 <= now() - start <= 19
        link.cut = False
        with pytest.raises(LeaseLostError, match="passed to two"):
            await keeping

    run(scenario())


def test_a_leader_that_nobody_replaced_writes_again():
    async def scenario():
        leader, link, keeping, following = await pair()
        following.cancel()
        link.cut = True
        await asyncio.sleep(60)
        assert not may_write(leader)
        link.cut = False
        await asyncio.sleep(3)
        assert may_write(leader)
        assert not keeping.done()

    run(scenario())


@pytest.mark.parametrize(("status", "at_once"), [(None, True), (409, True), (0, False), (504, False)])
def test_the_lease_is_released_only_once_no_write_can_still_take_effect(status, at_once):
    async def scenario():
        leader, _, keeping, following = await pair()

        async def write():
            with contextlib.suppress(ApiError), leader.permit():
                await asyncio.sleep(1)
                if status is not None:
                    raise ApiError("failed", status)

        writing = asyncio.create_task(write())
        await asyncio.sleep(0)
        await leader.resign()
        assert (writing.done(), may_write(leader)) == (True, False)
        keeping.cancel()
        await leader.release()
        await asyncio.sleep(3)
        assert following.done() == at_once
        await following

    run(scenario())


def test_an_earlier_write_that_fails_later_does_not_release_the_lease_sooner():
    async def scenario():
        leader, _, keeping, following = await pair()
        with contextlib.suppress(ApiError), leader.permit() as seconds:
            first = now() + seconds
            await asyncio.sleep(9)
            with leader.permit():
                raise ApiError("no answer")
        keeping.cancel()
        await asyncio.sleep(first - now() + 0.1)
        await leader.resign()
        await leader.release()
        await asyncio.sleep(3)
        assert not following.done()
        await following

    run(scenario())


@pytest.mark.parametrize("seed", range(5))
def test_no_write_can_take_effect_after_the_next_leader_has_begun(seed):
    chance, store, numbers = random.Random(seed), {}, itertools.count()
    deadlines, terms = {}, []

    async def replica(link):
        while True:
            lease = Lease(link, "home", str(next(numbers)), chance.choice([6, 15]))
            await lease.acquire()
            assert all(deadline <= now() for deadline in deadlines.values())
            terms.append(lease)
            keeping = asyncio.create_task(lease.keep())
            while not keeping.done():
                with contextlib.suppress(ApiError), lease.permit() as seconds:
                    deadlines[lease] = now() + seconds
                await asyncio.sleep(0.7)
            assert isinstance(keeping.exception(), LeaseLostError)

    async def scenario():
        links = [LeaseClient(store, lambda: chance.expovariate(3)) for _ in range(3)]
        async with asyncio.TaskGroup() as tasks:
            replicas = [tasks.create_task(replica(link)) for link in links]
            for _ in range(40):
                for link in links:
                    link.cut = chance.random() < 0.4
                await asyncio.sleep(chance.uniform(1, 40))
            for task in replicas:
                task.cancel()

    run(scenario())
    assert len(terms) > 3


def test_a_renewal_takes_one_request_and_notices_that_the_lease_is_deleted():
    async def scenario():
        store = {}
        client = LeaseClient(store)
        leader = Lease(client, "home", "one", 15)
        await leader.acquire()
        keeping = asyncio.create_task(leader.keep())
        client.requests = 0
        await asyncio.sleep(21)
        assert client.requests == store["lease"]["metadata"]["resourceVersion"] == 10
        del store["lease"]
        with pytest.raises(LeaseLostError, match="passed to nobody"):
            await keeping
        assert not may_write(leader)

    run(scenario())
