"""Recognise our own slice when Google shows it without labels, and never take another's for ours.

Users report that a queued slice comes back with neither labels nor metadata once it is ACTIVE. Its request, this
machine's receipt and our network tag then stand in. The tag says that tpuvm made the slice, but not for whom.
"""

import dataclasses
import time
from typing import TYPE_CHECKING

from provision.cloud.model import Order, Slice
from provision.context.target import Target
from provision.slices.labels import MANAGED, Identity
from provision.state import receipts
from provision.state.receipts import Receipt

if TYPE_CHECKING:
    from provision.slices.lookup import Group

# How far from our create call a request's creation time may be, with the two clocks' difference.
_CREATE_WINDOW_SECONDS = 120


def _place(target: Target, zone: str) -> str:
    return f"{'local' if target.local else 'google'}/{target.cloud.project}/{zone}"


def _ids(group: "Group") -> list[str]:
    ids = [f"node {one.id}" for one in group.slices]
    if group.request and group.request.created:
        ids.append(f"request {group.request.created.isoformat()}")
    return ids


def record_order(target: Target, order: Order) -> None:
    """Called before the create, since its reply may be lost."""
    names = [f"{order.name}-{number}" for number in range(order.count)] if order.count > 1 else [order.name]
    receipt = Receipt(order.labels, dict.fromkeys(names, order.metadata), asked_at=time.time())
    receipts.save(order.name, _place(target, order.zone), receipt)


def record_slice(target: Target, group: "Group") -> None:
    if group.managed and group.owner and not group.metadata_hidden:
        metadata = {one.name: one.metadata for one in group.slices or group.asked_for}
        receipt = Receipt(group.first.labels, metadata, ids=_ids(group))
        receipts.save(group.name, _place(target, group.zone), receipt)


def record_metadata(target: Target, group: "Group", node: str, metadata: dict[str, str]) -> None:
    place = _place(target, group.zone)
    if receipt := receipts.load(group.name, place):
        receipts.save(group.name, place, dataclasses.replace(receipt, metadata={**receipt.metadata, node: metadata}))


def forget(target: Target, name: str, zone: str) -> None:
    receipts.discard(name, _place(target, zone))


def _is_receipt_for(receipt: Receipt, group: "Group", tag: str) -> bool:
    if receipt.ids:
        return bool(set(receipt.ids) & set(_ids(group)))
    # The slice was never seen with its labels, so only the moment of its creation ties it to our call.
    if group.request is None or group.request.created is None or group.first.metadata:
        return False
    if group.first.tags and tag not in group.first.tags:
        return False
    return abs(group.request.created.timestamp() - receipt.asked_at) < _CREATE_WINDOW_SECONDS


def recognise(target: Target, group: "Group") -> "Group":
    """The group with the labels and metadata that Google leaves out, if it is one of ours."""
    # Google adds labels of its own to some resources. Any other label shows that labels are not being hidden.
    if any(not key.startswith("goog-") for key in group.first.labels):
        return group
    tag = Identity(target.cloud.project, group.zone, group.name).tag
    receipt = receipts.load(group.name, _place(target, group.zone))
    if receipt and not _is_receipt_for(receipt, group, tag):
        receipt = None
    labels = dict(MANAGED) if tag in group.first.tags else {}
    if group.asked_for:
        labels.update(group.asked_for[0].labels)
    if receipt:
        labels.update(receipt.labels)
    if not MANAGED.items() <= labels.items():
        return group

    def restore(one: Slice) -> Slice:
        one = dataclasses.replace(one, labels={**labels, **one.labels})
        if receipt is None:
            return one
        return dataclasses.replace(
            one, metadata=one.metadata or receipt.metadata.get(one.name, {}), tags=one.tags or [tag]
        )

    request = group.request and dataclasses.replace(group.request, slices=[restore(one) for one in group.asked_for])
    restored = dataclasses.replace(group, slices=[restore(one) for one in group.slices], request=request)
    return dataclasses.replace(restored, metadata_hidden=not restored.first.metadata)
