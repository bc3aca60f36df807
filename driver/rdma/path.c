// SPDX-License-Identifier: GPL-2.0-only
/*
 * RDMA over a shared USB4STREAM trunk: all queue pairs over two channels and a loop
 *
 * After the greeting, each packet is dealt with as it arrives, so no queue pair can hold
 * up a channel. They take turns to send, a packet at a time, while its queue is short.
 */

#include <linux/delay.h>
#include <linux/sched/signal.h>

#include "path.h"
#include "timeouts.h"

/* Pieces that a channel has under way: 4 MiB, which lasts 0.8 ms at 40 Gb/s */
#define TBV_WINDOW	1024
/* The work lets others run after this many packets, received bytes or jiffies */
#define TBV_BUDGET	64
#define TBV_BUDGET_SIZE	SZ_512K
#define TBV_BUDGET_TIME	2

/* The events of a path */
enum {
	TBV_READABLE,
	/* It waits for its queue to be half empty */
	TBV_HUNGRY,
	/* Its channel has been joined, or no longer is */
	TBV_CHANGED,
	/* Packets may have been lost in both directions */
	TBV_BROKEN,
};

static void tbv_schedule(struct tbv_dev *dev)
{
	queue_work(system_bh_wq, &dev->work);
}

static void tbv_path_readable(void *data)
{
	struct tbv_path *path = data;

	if (!test_and_set_bit(TBV_READABLE, &path->events))
		tbv_schedule(path->dev);
}

static void tbv_path_sent(void *data, unsigned int bytes)
{
	struct tbv_path *path = data;

	if (atomic_sub_return(bytes, &path->queued) <= tbv_path_limit(path) / 2 &&
	    test_and_clear_bit(TBV_HUNGRY, &path->events))
		tbv_schedule(path->dev);
}

static void tbv_path_changed(struct tbv_path *path)
{
	/* Pairs with tbv_look_at_link() */
	smp_mb__before_atomic();
	set_bit(TBV_CHANGED, &path->events);
	tbv_schedule(path->dev);
}

static void tbv_path_link(void *data, bool up)
{
	struct tbv_path *path = data;

	WRITE_ONCE(path->joined, up);
	WRITE_ONCE(path->breaks, path->breaks + !up);
	/* Whoever sees the break must not take the channel for joined, and greet in vain */
	smp_mb__before_atomic();
	if (!up)
		set_bit(TBV_BROKEN, &path->events);
	tbv_path_changed(path);
}

static const struct tbtrunk_channel_ops tbv_channel_ops = {
	.readable = tbv_path_readable,
	.sent = tbv_path_sent,
	.link = tbv_path_link,
};

/* Uses up @draft. A packet is lost only with its channel, and the requesters then start over. */
void tbv_path_send(struct tbv_path *path, const struct tbv_header *header, struct tbv_draft *draft)
{
	const struct tbtrunk_body *body = draft->body.region ? &draft->body : NULL;
	struct tbv_header *copy = (struct tbv_header *)draft->skb->data;
	struct tbv_dev *dev = path->dev;

	*copy = *header;
	copy->size = cpu_to_le32(draft->size);
	dev->counters[TBV_SENT_BYTES] += draft->size;
	dev->counters[TBV_COPIED_BYTES] += body ? 0 : draft->size;
	path->moved = jiffies;
	atomic_add(sizeof(*header) + draft->size, &path->queued);

	if (path->channel) {
		tbtrunk_channel_send(path->channel, draft->skb, body,
				     TBTRUNK_SEND_MORE | (draft->hurry ? TBTRUNK_SEND_HURRY : 0));
		dev->unpushed = true;
	} else {
		skb_queue_tail(&dev->loop, draft->skb);
		tbv_path_readable(path);
	}
}

/* Whether a queue pair can have its turn now. If not, the work will run when one can. */
static bool tbv_path_ready(struct tbv_path *path)
{
	if (list_empty(&path->turns) || (path->channel && !path->dev->up))
		return false;
	if (atomic_read(&path->queued) < tbv_path_limit(path))
		return true;

	set_bit(TBV_HUNGRY, &path->events);
	/* Pairs with tbv_path_sent() */
	smp_mb__after_atomic();
	return atomic_read(&path->queued) <= tbv_path_limit(path) / 2;
}

static void tbv_path_serve(struct tbv_path *path)
{
	enum tbv_way way = tbv_path_way(path);
	struct tbv_qp *qp = container_of(path->turns.next - way, struct tbv_qp, turns[0]);

	list_del_init(&qp->turns[way]);
	tbv_responder_send(qp, path);
	tbv_requester_send(qp, path);
	tbv_qp_review(qp);
}

/* Sends what can be sent, or has the work do that. Whoever has reviewed a queue pair ends so. */
void tbv_transmit(struct tbv_dev *dev)
{
	int budget = TBV_BUDGET, before;
	enum tbv_way way;

	lockdep_assert_held(&dev->lock);

	do {
		before = budget;
		for (way = 0; way < TBV_NR_WAYS; way++) {
			if (!tbv_path_ready(&dev->paths[way]))
				continue;
			tbv_path_serve(&dev->paths[way]);
			budget--;
		}
	} while (budget > 0 && budget != before);

	if (budget <= 0)
		tbv_schedule(dev);
	if (dev->unpushed)
		tbtrunk_carrier_push(dev->tdev->carrier);
	dev->unpushed = false;
}

/* Has the work review @qp */
void tbv_kick(struct tbv_qp *qp)
{
	if (test_and_set_bit(0, &qp->kicked))
		return;

	llist_add(&qp->kick, &qp->dev->kicked);
	tbv_schedule(qp->dev);
}

void tbv_take_kicks(struct tbv_dev *dev)
{
	struct tbv_qp *qp, *next;

	if (llist_empty(&dev->kicked))
		return;

	llist_for_each_entry_safe(qp, next, llist_del_all(&dev->kicked), kick) {
		/* Being fully ordered, this pairs with tbv_kick() */
		test_and_clear_bit(0, &qp->kicked);
		tbv_qp_review(qp);
	}
}

/* Sends a packet that has no payload and no turn. The other host cannot make these pile up. */
bool tbv_path_send_aside(struct tbv_path *path, const struct tbv_header *header)
{
	struct tbv_draft draft;

	if (tbv_path_overfull(path) || tbv_draft_bytes(&draft, NULL, 0, 0))
		return false;

	tbv_path_send(path, header, &draft);
	return true;
}

static void tbv_update_link(struct tbv_dev *dev)
{
	struct tbv_header hello = { .opcode = TBV_HELLO, .address = cpu_to_le64(dev->id) };
	struct tbv_path *express = &dev->paths[TBV_EXPRESS];

	if (READ_ONCE(express->joined) && !dev->greeted) {
		dev->greeted = tbv_path_send_aside(express, &hello);
		if (!dev->greeted)
			tbv_path_changed(express);
	}
	dev->up = dev->greeted && dev->heard && READ_ONCE(dev->paths[TBV_BULK].joined);
}

static void tbv_look_at_link(struct tbv_dev *dev)
{
	bool changed = false, broken = false;
	unsigned long number;
	struct tbv_qp *qp;
	enum tbv_way way;

	for (way = TBV_EXPRESS; way <= TBV_BULK; way++) {
		unsigned long *events = &dev->paths[way].events;

		if (!test_bit(TBV_CHANGED, events) || !test_and_clear_bit(TBV_CHANGED, events))
			continue;
		changed = true;
		if (!test_and_clear_bit(TBV_BROKEN, events))
			continue;
		broken = true;
		dev->greeted &= way != TBV_EXPRESS;
		dev->heard &= way != TBV_EXPRESS;
	}

	if (changed)
		tbv_update_link(dev);
	if (!broken)
		return;

	xa_for_each(&dev->qps, number, qp) {
		if (tbv_qp_connected(qp) && !qp->local)
			tbv_start_over(qp);
		tbv_qp_review(qp);
	}
}

/* What was meant for an earlier device must not reach its successor, which may be anyone's */
static void tbv_hear_hello(struct tbv_dev *dev, u64 id)
{
	unsigned long number;
	struct tbv_qp *qp;

	if (dev->heard) {
		dev->counters[TBV_MALFORMED_PACKETS]++;
		return;
	}

	xa_for_each(&dev->qps, number, qp) {
		if (id == dev->peer_id || !qp->met || !tbv_qp_reliable(qp) || !tbv_qp_receives(qp))
			continue;
		tbv_give_up(qp, IB_WC_RETRY_EXC_ERR);
		tbv_qp_review(qp);
	}
	dev->peer_id = id;
	dev->heard = true;
	tbv_update_link(dev);
}

void tbv_reply_absent(struct tbv_packet *packet)
{
	const struct tbv_header *request = &packet->header;
	struct tbv_path *path = packet->path;
	struct tbv_header reply = {
		.opcode = TBV_REPLY,
		.code = TBV_ABSENT,
		.to = request->from,
		.from = request->to,
		.round = request->round,
		.number = request->number,
	};

	/* A UC request is done with once its end has been dropped */
	if (request->flags & TBV_UNRELIABLE &&
	    le32_to_cpu(request->offset) + le32_to_cpu(request->size) ==
	    le32_to_cpu(request->total))
		le32_add_cpu(&reply.number, 1);

	tbv_path_send_aside(path->channel ? &path->dev->paths[TBV_EXPRESS] : path, &reply);
}

/* A connected queue pair hears only the one that it names */
static bool tbv_qp_expects(const struct tbv_qp *qp, const struct tbv_packet *packet)
{
	return qp && tbv_qp_connected(qp) && tbv_qp_receives(qp) &&
	       qp->local == !packet->path->channel &&
	       qp->attr.dest_qp_num == le32_to_cpu(packet->header.from);
}

static void tbv_dispatch(struct tbv_dev *dev, struct tbv_packet *packet)
{
	const struct tbv_header *header = &packet->header;
	struct tbv_qp *qp = xa_load(&dev->qps, le32_to_cpu(header->to));

	if (header->opcode == TBV_HELLO) {
		tbv_hear_hello(dev, le64_to_cpu(header->address));
		return;
	}
	/* Until then, it may not be the device that the connection was made with */
	if (!dev->heard && packet->path->channel && qp && tbv_qp_reliable(qp))
		return;

	switch (header->opcode) {
	case TBV_SEND ... TBV_FETCH_ADD:
		if (!tbv_qp_expects(qp, packet) ||
		    tbv_qp_reliable(qp) == !!(header->flags & TBV_UNRELIABLE)) {
			tbv_reply_absent(packet);
			return;
		}
		qp->met = !qp->local;
		tbv_hear_request(qp, packet);
		break;
	case TBV_ANSWER:
	case TBV_REPLY:
		if (!tbv_qp_expects(qp, packet) || qp->attr.qp_state != IB_QPS_RTS)
			return;
		if (header->opcode == TBV_REPLY)
			tbv_hear_reply(qp, header);
		else
			tbv_hear_answer(qp, packet);
		break;
	case TBV_DATAGRAM:
		if (!qp || tbv_qp_connected(qp) || !tbv_qp_receives(qp)) {
			dev->counters[TBV_DROPPED_MESSAGES]++;
			return;
		}
		tbv_hear_datagram(qp, packet);
		break;
	default:
		dev->counters[TBV_MALFORMED_PACKETS]++;
		return;
	}
	tbv_qp_review(qp);
}

static void tbv_hear(struct tbv_path *path, const struct sk_buff *skb)
{
	struct tbv_dev *dev = path->dev;
	struct tbv_packet packet;

	guard(spinlock)(&dev->lock);
	/* The channel may have been joined anew just before this came */
	tbv_look_at_link(dev);
	/* Or just after, and an old greeting must not count for the new channel */
	if (path->channel && tbtrunk_message_breaks(skb) != READ_ONCE(path->breaks))
		return;
	if (skb_headlen(skb) < sizeof(packet.header)) {
		dev->counters[TBV_MALFORMED_PACKETS]++;
		return;
	}

	memcpy(&packet.header, skb->data, sizeof(packet.header));
	packet.path = path;
	packet.size = skb->len - sizeof(packet.header);
	packet.payload = (struct tbv_source) {
		.next = skb->data + sizeof(packet.header),
		.left = skb_headlen(skb) - sizeof(packet.header),
		.frag = skb_shinfo(skb)->frags,
	};
	dev->counters[TBV_RECEIVED_BYTES] += packet.size;
	tbv_dispatch(dev, &packet);
}

/* Deals with the next packet, and returns its size, or %0 if there is none */
static unsigned int tbv_path_receive(struct tbv_path *path)
{
	struct sk_buff *skb;
	unsigned int size;

	/* Its packets can overtake the greeting. Only this work changes the flag. */
	if (tbv_path_way(path) == TBV_BULK && !path->dev->heard)
		return 0;
	if (!test_bit(TBV_READABLE, &path->events) ||
	    !test_and_clear_bit(TBV_READABLE, &path->events))
		return 0;

	skb = path->channel ? tbtrunk_channel_recv(path->channel, NULL) :
			      skb_dequeue(&path->dev->loop);
	if (!skb)
		return 0;

	set_bit(TBV_READABLE, &path->events);
	if (IS_ERR(skb))
		return TBV_BUDGET_SIZE;

	size = skb->len;
	if (!path->channel)
		tbv_path_sent(path, size);
	tbv_hear(path, skb);
	consume_skb(skb);
	return max(size, TBV_BUDGET_SIZE / TBV_BUDGET);
}

static void tbv_work(struct work_struct *work)
{
	struct tbv_dev *dev = container_of(work, typeof(*dev), work);
	unsigned long end = jiffies + TBV_BUDGET_TIME;
	int budget = TBV_BUDGET_SIZE, before;
	enum tbv_way way;

	do {
		before = budget;
		for (way = 0; way < TBV_NR_WAYS; way++)
			budget -= tbv_path_receive(&dev->paths[way]);
	} while (budget > 0 && budget != before && time_before(jiffies, end));
	if (budget != before)
		tbv_schedule(dev);

	guard(spinlock)(&dev->lock);
	tbv_look_at_link(dev);
	tbv_take_kicks(dev);
	tbv_transmit(dev);
}

/* Waits until nobody uses what can no longer be found */
void tbv_quiesce(struct tbv_dev *dev)
{
	spin_lock_bh(&dev->lock);
	spin_unlock_bh(&dev->lock);
}

/*
 * Makes sure that what the caller writes to its memory from now on is not sent. A
 * process that is being killed writes nothing more, so it need not wait.
 */
void tbv_recall(struct tbv_dev *dev, const void *what)
{
	unsigned long deadline = jiffies + TBTRUNK_RECALL_TIME;

	while (tbtrunk_carrier_recall(dev->tdev->carrier, what) && time_before(jiffies, deadline) &&
	       !(current->flags & PF_EXITING) && !fatal_signal_pending(current))
		fsleep(TBV_RETRY_US);
}

int tbv_paths_open(struct tbv_dev *dev)
{
	static const u32 ports[] = { TBTRUNK_PORT_RDMA, TBTRUNK_PORT_RDMA_BULK };
	struct tbtrunk_channel *channel;
	enum tbv_way way;

	dev->id = get_random_u64() | 1;
	skb_queue_head_init(&dev->loop);
	INIT_WORK(&dev->work, tbv_work);
	disable_work(&dev->work);

	for (way = 0; way < TBV_NR_WAYS; way++) {
		struct tbv_path *path = &dev->paths[way];

		path->dev = dev;
		INIT_LIST_HEAD(&path->turns);
		if (way == TBV_LOOP)
			continue;

		channel = tbtrunk_channel_open(dev->tdev->carrier, ports[way], TBV_WINDOW,
					       &tbv_channel_ops, path);
		if (IS_ERR(channel)) {
			tbv_paths_close(dev);
			return PTR_ERR(channel);
		}
		path->channel = channel;
	}

	enable_work(&dev->work);
	tbv_schedule(dev);
	return 0;
}

/* The device has no queue pair */
void tbv_paths_close(struct tbv_dev *dev)
{
	enum tbv_way way;

	disable_work_sync(&dev->work);
	for (way = 0; way < TBV_NR_WAYS; way++) {
		if (dev->paths[way].channel)
			tbtrunk_channel_close(dev->paths[way].channel);
	}
	skb_queue_purge(&dev->loop);
}
