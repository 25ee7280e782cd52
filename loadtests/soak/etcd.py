"""What an administrator does to etcd."""

import base64
import shutil

import httpx

from tests.tools import eventually, program, run


def _client(plane):
    return httpx.Client(base_url=plane.etcd_url, verify=False, timeout=60)


def _next_revision(client):
    reply = client.post("/v3/kv/put", json={"key": base64.b64encode(b"/soak").decode()})
    return int(reply.raise_for_status().json()["header"]["revision"])


def compact(plane, beyond=0):
    with _client(plane) as client:
        while (revision := _next_revision(client)) <= beyond:
            pass
        client.post("/v3/kv/compaction", json={"revision": revision, "physical": True}).raise_for_status()


def back_up(plane):
    run(program("etcdctl"), f"--endpoints={plane.etcd_url}", "snapshot", "save", plane.folder / "etcd.backup")


def restore(plane, bump):
    """With `bump`, revisions go on from where they were, as with `etcdutl --bump-revision --mark-compacted`."""
    plane.controllers.stop()
    plane.apiserver.stop()
    with _client(plane) as client:
        reached = _next_revision(client)
    plane.etcd.stop()
    shutil.rmtree(data := plane.folder / "etcd")
    run(program("etcdctl"), "snapshot", "restore", plane.folder / "etcd.backup", f"--data-dir={data}")
    plane.etcd.start()
    eventually(lambda: httpx.get(f"{plane.etcd_url}/health", verify=False).is_success, "etcd is back")
    if bump:
        compact(plane, beyond=reached)
    plane.apiserver.start()
    plane.await_api()
    plane.controllers.start()
