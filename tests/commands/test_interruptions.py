"""Kill `up` and `down` during a call, or lose their calls' replies. Nothing may leak.

tests/unit/test_interruptions.py does this at every call of every story, against the fake cloud.
"""

import shutil

from tests.support.lab import ZONE, wait_until


def kill_during(lab, command, call, *, after):
    lab.cloud.steer("fault", match=call, action="stall", after=after)
    earlier = len(lab.mutations())
    process = lab.background(*command)
    wait_until(lambda: any(call.get("fault") for call in lab.mutations()[earlier:]))
    process.kill()
    process.communicate()
    # The next command has none of our local state, as on another machine.
    for folder in ("slices", "key"):
        shutil.rmtree(lab.home / folder, ignore_errors=True)


def test_another_machine_finishes_what_a_killed_command_began(bare):
    bare.network()
    bare.configure(type="v4-16", network="closed", zone=ZONE)
    kill_during(bare, ["up", "--local"], "POST.*/nodes$", after=True)
    bare.up()
    assert [node["state"] for node in bare.nodes()] == ["READY"] and len(bare.our_rules()) == 2

    kill_during(bare, ["down", "--local", "--yes"], "DELETE.*/firewalls/", after=True)
    bare("down", "--local", "--yes")
    assert bare.leftovers() == []


def test_the_reply_to_each_kind_of_change_is_lost(bare):
    bare.network()
    bare.configure(network="closed", zone=ZONE, queued=True)
    calls = ["POST.*/queuedResources$", "POST.*/firewalls$", "DELETE.*/firewalls/", "DELETE.*/queuedResources/"]
    for call in calls:
        bare.cloud.steer("fault", match=call, action="hang-up", after=True)
    bare.up()
    assert (len(bare.nodes()), len(bare.inspect()["requests"]), len(bare.our_rules())) == (1, 1, 1)
    bare("down", "--yes")
    assert bare.leftovers() == []
    assert len([call for call in bare.mutations() if call.get("fault")]) == len(calls)
