// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shared USB4STREAM trunks: the order and the windows of one channel
 */

#include <linux/log2.h>
#include <linux/netdevice.h>
#include <linux/slab.h>
#include <net/page_pool/helpers.h>

#include "channel.h"

static_assert(TBTRUNK_MAX_PIECES <= MAX_SKB_FRAGS);
static_assert(sizeof(struct tbtrunk_body) <= sizeof_field(struct sk_buff, cb));
/* Otherwise the start of a message could hold back the grant that its end needs */
static_assert(TBTRUNK_WINDOW_MIN - TBTRUNK_MAX_PIECES >= TBTRUNK_WINDOW_MIN / 4);

/* A message up to this size is copied, so that it does not keep a page */
#define TBTRUNK_COPY_ALL	256
/* Of a larger one this much is, which covers the usual headers */
#define TBTRUNK_COPY_HEAD	128

static struct tbtrunk_held *tbtrunk_channel_held(const struct tbtrunk_channel *channel, u32 seq)
{
	return &channel->held[seq & (channel->window - 1)];
}

static unsigned int tbtrunk_message_size(const struct sk_buff *skb)
{
	return tbtrunk_skb_body(skb)->length + skb->len;
}

static bool tbtrunk_body_readable(const struct tbtrunk_body *body)
{
	return body->region && !tbtrunk_precedes(body->serial, READ_ONCE(body->lease->first));
}

/* Gives the channel a turn if it can send a new piece, and otherwise takes that away */
static inline void tbtrunk_channel_review(struct tbtrunk_channel *channel)
{
	if (skb_queue_empty(&channel->queue) || !tbtrunk_precedes(channel->next, channel->limit) ||
	    channel->next - channel->unacked == channel->window)
		list_del_init(&channel->turn);
	else if (list_empty(&channel->turn))
		list_add_tail(&channel->turn, &channel->agenda->turns);
}

void tbtrunk_channel_grant(struct tbtrunk_channel *channel)
{
	channel->granted = channel->taken + channel->window;
	list_move(&channel->grant.node, &channel->agenda->urgent);
}

static void tbtrunk_channel_set_joined(struct tbtrunk_channel *channel, bool joined)
{
	if (joined == channel->joined)
		return;
	channel->joined = joined;
	channel->breaks += !joined;
	channel->ops->link(channel->data, joined);
}

void tbtrunk_held_release(struct tbtrunk_held *held)
{
	page_pool_put_full_page(pp_page_to_nmdesc(held->page)->pp, held->page, false);
	held->page = NULL;
}

/* Drops all messages in both directions, and leaves the agenda */
void tbtrunk_channel_stop(struct tbtrunk_channel *channel)
{
	struct sk_buff *skb;
	u32 seq;

	tbtrunk_channel_set_joined(channel, false);
	list_del_init(&channel->grant.node);
	list_del_init(&channel->turn);

	for (seq = channel->unacked; seq != channel->next; seq++) {
		struct tbtrunk_item *item = tbtrunk_channel_item(channel, seq);

		list_del(&item->node);
		if (item->last)
			kfree_skb(item->skb);
	}
	while ((skb = __skb_dequeue(&channel->queue))) {
		channel->ops->sent(channel->data, tbtrunk_message_size(skb));
		kfree_skb(skb);
	}
	for (seq = 0; seq < channel->window; seq++) {
		if (channel->held[seq].page)
			tbtrunk_held_release(&channel->held[seq]);
	}

	channel->offset = 0;
	channel->unacked = 0;
	channel->next = 0;
	channel->limit = 0;
	channel->taken = 0;
	channel->whole = 0;
	channel->missing = 0;
}

/* Starts afresh, as an end that the other host has never heard of */
void tbtrunk_channel_restart(struct tbtrunk_channel *channel)
{
	tbtrunk_channel_stop(channel);
	channel->epoch = ++channel->agenda->epoch ?: ++channel->agenda->epoch;
	channel->peer_epoch = 0;
	tbtrunk_channel_grant(channel);
}

struct tbtrunk_channel *tbtrunk_channel_alloc(struct tbtrunk_agenda *agenda, u32 port,
					      unsigned int window,
					      const struct tbtrunk_channel_ops *ops, void *data)
{
	struct tbtrunk_channel *channel;

	if (!is_power_of_2(window) || window < TBTRUNK_WINDOW_MIN || window > TBTRUNK_WINDOW_MAX)
		return ERR_PTR(-EINVAL);

	channel = kzalloc_obj(*channel, GFP_KERNEL_ACCOUNT);
	if (!channel)
		return ERR_PTR(-ENOMEM);

	channel->items = kvzalloc_objs(*channel->items, window, GFP_KERNEL_ACCOUNT);
	channel->held = kvzalloc_objs(*channel->held, window, GFP_KERNEL_ACCOUNT);
	if (!channel->items || !channel->held) {
		tbtrunk_channel_free(channel);
		return ERR_PTR(-ENOMEM);
	}

	channel->agenda = agenda;
	channel->ops = ops;
	channel->data = data;
	channel->port = port;
	channel->window = window;
	channel->grant.channel = channel;
	while (window--)
		channel->items[window].channel = channel;
	INIT_LIST_HEAD(&channel->grant.node);
	INIT_LIST_HEAD(&channel->turn);
	__skb_queue_head_init(&channel->queue);
	return channel;
}

/* The channel must be stopped. This needs no lock. */
void tbtrunk_channel_free(struct tbtrunk_channel *channel)
{
	kvfree(channel->held);
	kvfree(channel->items);
	kfree(channel);
}

/* Takes @skb unless it returns a negative errno. @body may be %NULL. */
int tbtrunk_channel_queue(struct tbtrunk_channel *channel, struct sk_buff *skb,
			  const struct tbtrunk_body *body)
{
	if (!skb->len || skb->len > (body ? TBTRUNK_PIECE_SIZE : TBTRUNK_MAX_MESSAGE))
		return -EMSGSIZE;
	if (body && body->position % TBTRUNK_BLOCK_SIZE + body->length >
		    TBTRUNK_MAX_BLOCKS * TBTRUNK_BLOCK_SIZE)
		return -EMSGSIZE;
	if (!skb_frags_readable(skb))
		return -EFAULT;
	if (!channel->joined)
		return -ENOTCONN;

	*tbtrunk_skb_body(skb) = body ? *body : (struct tbtrunk_body){};
	__skb_queue_tail(&channel->queue, skb);
	tbtrunk_channel_review(channel);
	return 0;
}

static bool tbtrunk_message_find(struct sk_buff *skb, const void *what, bool recall)
{
	if (!tbtrunk_body_names(tbtrunk_skb_body(skb), what))
		return false;
	if (recall)
		tbtrunk_skb_body(skb)->region = NULL;
	return true;
}

/* Whether a body has @what for its region or its lease. After a @recall, none will be read. */
bool tbtrunk_channel_find(struct tbtrunk_channel *channel, const void *what, bool recall)
{
	struct sk_buff *skb;
	bool found = false;
	u32 seq;

	for (seq = channel->unacked; seq != channel->next; seq++)
		found |= tbtrunk_message_find(tbtrunk_channel_item(channel, seq)->skb, what,
					      recall);
	skb_queue_walk(&channel->queue, skb)
		found |= tbtrunk_message_find(skb, what, recall);
	return found;
}

void tbtrunk_agenda_init(struct tbtrunk_agenda *agenda)
{
	INIT_LIST_HEAD(&agenda->urgent);
	INIT_LIST_HEAD(&agenda->turns);
}

/* Takes the next @size bytes of @skb, which is the channel's first message */
static __always_inline struct tbtrunk_item *
tbtrunk_channel_cut(struct tbtrunk_channel *channel, struct sk_buff *skb, bool raw,
		    unsigned int size)
{
	struct tbtrunk_item *item = tbtrunk_channel_item(channel, channel->next);
	unsigned int body = tbtrunk_skb_body(skb)->length;

	item->skb = skb;
	item->raw = raw;
	item->offset = raw ? channel->offset : channel->offset - body;
	item->size = size;
	item->seq = channel->next++;

	channel->offset += size;
	item->last = !raw && channel->offset == body + skb->len;
	if (item->last) {
		channel->offset = 0;
		__skb_unlink(skb, &channel->queue);
		channel->ops->sent(channel->data, body + skb->len);
		/* Its socket need not wait for the acknowledgment, which is in no hurry */
		skb_orphan(skb);
	}
	return item;
}

/* The same for the next block of its body */
static inline struct tbtrunk_item *tbtrunk_channel_cut_block(struct tbtrunk_channel *channel,
							     struct sk_buff *skb)
{
	const struct tbtrunk_body *body = tbtrunk_skb_body(skb);
	u32 used = (u32)(body->position + channel->offset) % TBTRUNK_BLOCK_SIZE;

	return tbtrunk_channel_cut(channel, skb, true,
				   min(body->length - channel->offset, TBTRUNK_BLOCK_SIZE - used));
}

static inline void tbtrunk_channel_end_turn(struct tbtrunk_channel *channel)
{
	if (!list_is_singular(&channel->agenda->turns))
		list_move_tail(&channel->turn, &channel->agenda->turns);
	tbtrunk_channel_review(channel);
}

/* Whether a piece with that many bytes, or a void one in its place, fits into @room */
static bool tbtrunk_piece_fits(const struct sk_buff *skb, bool raw, unsigned int size,
			       unsigned int room)
{
	if (raw && tbtrunk_body_readable(tbtrunk_skb_body(skb)))
		return false;
	return room >= sizeof(struct tbtrunk_piece) + (raw ? 0 : size);
}

/*
 * Returns the item to send next if it is a record that fits into @room bytes. The caller
 * must put it on a list.
 */
struct tbtrunk_item *tbtrunk_agenda_next(struct tbtrunk_agenda *agenda, unsigned int room)
{
	struct tbtrunk_channel *channel;
	struct tbtrunk_item *item;
	struct sk_buff *skb;
	unsigned int size;
	bool raw;

	item = list_first_entry_or_null(&agenda->urgent, typeof(*item), node);
	if (item) {
		if (item->skb ? !tbtrunk_piece_fits(item->skb, item->raw, item->size, room) :
				room < sizeof(struct tbtrunk_grant))
			return NULL;
		list_del(&item->node);
		return item;
	}

	channel = list_first_entry_or_null(&agenda->turns, typeof(*channel), turn);
	if (!channel)
		return NULL;

	skb = __skb_peek(&channel->queue);
	raw = channel->offset < tbtrunk_skb_body(skb)->length;
	size = min(tbtrunk_message_size(skb) - channel->offset, TBTRUNK_PIECE_SIZE);
	if (!tbtrunk_piece_fits(skb, raw, size, room))
		return NULL;

	item = unlikely(raw) ? tbtrunk_channel_cut_block(channel, skb) :
			       tbtrunk_channel_cut(channel, skb, false, size);
	tbtrunk_channel_end_turn(channel);
	return item;
}

/**
 * tbtrunk_agenda_run() - Take what is to be sent next, if that is raw pieces
 * @agenda: The agenda
 * @count: How many pieces may be taken, at least one, and then how many were
 *
 * Return: The first of some items that follow each other in their channel, or
 * %NULL. The caller must put them on a list.
 */
struct tbtrunk_item *tbtrunk_agenda_run(struct tbtrunk_agenda *agenda, unsigned int *count)
{
	const struct tbtrunk_body *body;
	struct tbtrunk_channel *channel;
	struct tbtrunk_item *item;
	struct sk_buff *skb;
	u32 first, end;

	item = list_first_entry_or_null(&agenda->urgent, typeof(*item), node);
	if (item) {
		if (!item->raw || !tbtrunk_body_readable(tbtrunk_skb_body(item->skb)))
			return NULL;
		list_del(&item->node);
		*count = 1;
		return item;
	}

	channel = list_first_entry_or_null(&agenda->turns, typeof(*channel), turn);
	if (!channel)
		return NULL;

	skb = __skb_peek(&channel->queue);
	body = tbtrunk_skb_body(skb);
	if (channel->offset >= body->length || !tbtrunk_body_readable(body))
		return NULL;

	first = channel->next;
	end = first + min3(*count, channel->limit - first,
			   channel->unacked + channel->window - first);
	while (channel->next != end && channel->offset < body->length)
		tbtrunk_channel_cut_block(channel, skb);
	*count = channel->next - first;

	/* The rest of the message can share the frame that ends the run */
	if (channel->offset < body->length)
		tbtrunk_channel_end_turn(channel);
	else
		tbtrunk_channel_review(channel);
	return tbtrunk_channel_item(channel, first);
}

static struct tbtrunk_piece tbtrunk_item_header(const struct tbtrunk_item *item, u8 type, u8 flags,
						unsigned int size)
{
	const struct tbtrunk_channel *channel = item->channel;

	return (struct tbtrunk_piece) {
		.record = { type, flags, cpu_to_le16(sizeof(struct tbtrunk_piece) + size) },
		.port = cpu_to_le32(channel->port),
		.pair = cpu_to_le32(tbtrunk_pair(channel->epoch, channel->peer_epoch)),
		.seq = cpu_to_le32(item->seq),
	};
}

/* The record of the run that starts with @first */
struct tbtrunk_piece tbtrunk_item_run(const struct tbtrunk_item *first)
{
	return tbtrunk_item_header(first, TBTRUNK_RECORD_RUN, 0, 0);
}

/* Writes the record of @item, and returns its size */
unsigned int tbtrunk_item_write(const struct tbtrunk_item *item, void *to)
{
	const struct tbtrunk_channel *channel = item->channel;
	struct tbtrunk_piece *piece = to;

	if (!item->skb) {
		struct tbtrunk_grant *grant = to;

		*grant = (struct tbtrunk_grant) {
			.record = { TBTRUNK_RECORD_GRANT, 0, cpu_to_le16(sizeof(*grant)) },
			.port = cpu_to_le32(channel->port),
			.epoch = cpu_to_le32(channel->epoch),
			.peer_epoch = cpu_to_le32(channel->peer_epoch),
			.limit = cpu_to_le32(channel->granted),
		};
		return sizeof(*grant);
	}

	if (item->raw) {
		*piece = tbtrunk_item_header(item, TBTRUNK_RECORD_PIECE, TBTRUNK_PIECE_VOID, 0);
		return sizeof(*piece);
	}

	*piece = tbtrunk_item_header(item, TBTRUNK_RECORD_PIECE,
				     item->last ? TBTRUNK_PIECE_LAST : 0, item->size);
	/* The message was checked when it was queued */
	WARN_ON_ONCE(skb_copy_bits(item->skb, item->offset, piece + 1, item->size));
	return sizeof(*piece) + item->size;
}

/* Takes @item off its list for good */
void tbtrunk_item_arrived(struct tbtrunk_item *item)
{
	struct tbtrunk_channel *channel = item->channel;

	list_del_init(&item->node);
	if (!item->skb || item->seq != channel->unacked)
		return;

	do {
		if (item->last)
			consume_skb(item->skb);
		item = tbtrunk_channel_item(channel, ++channel->unacked);
	} while (channel->unacked != channel->next && list_empty(&item->node));
	tbtrunk_channel_review(channel);
}

/* Grants can overtake each other, so one that says less than an earlier one is ignored */
void tbtrunk_channel_hear_grant(struct tbtrunk_channel *channel, const struct tbtrunk_grant *grant)
{
	u32 epoch = le32_to_cpu(grant->epoch), limit = le32_to_cpu(grant->limit);

	if (!epoch || (channel->peer_epoch && tbtrunk_precedes(epoch, channel->peer_epoch)))
		return;

	if (epoch != channel->peer_epoch) {
		tbtrunk_channel_stop(channel);
		channel->peer_epoch = epoch;
		tbtrunk_channel_grant(channel);
	}

	if (le32_to_cpu(grant->peer_epoch) != channel->epoch) {
		tbtrunk_channel_grant(channel);
		return;
	}

	if (tbtrunk_precedes(channel->limit, limit))
		channel->limit = limit;
	tbtrunk_channel_set_joined(channel, true);
	tbtrunk_channel_review(channel);
}

void tbtrunk_channel_hear_closed(struct tbtrunk_channel *channel, u32 pair)
{
	if (channel->joined && pair == tbtrunk_pair(channel->epoch, channel->peer_epoch))
		tbtrunk_channel_restart(channel);
}

static int tbtrunk_channel_hold(struct tbtrunk_channel *channel, u32 seq,
				struct tbtrunk_held *piece)
{
	struct tbtrunk_held *held = tbtrunk_channel_held(channel, seq);

	if (tbtrunk_precedes(seq, channel->missing))
		return -EALREADY;
	if (seq - channel->taken >= channel->granted - channel->taken)
		return -EPROTO;
	if (piece->raw ? piece->last :
			 !piece->size || (!piece->last && piece->size != TBTRUNK_PIECE_SIZE))
		return -EPROTO;
	if (held->page)
		return -EALREADY;

	*held = *piece;
	piece->page = NULL;
	return 0;
}

/**
 * tbtrunk_channel_hear_pieces() - Keep pieces until their message is taken
 * @channel: The channel
 * @first: A copy of the header of the first
 * @pieces: The pieces. Those that are kept lose their page, and its reference.
 * @count: Entries in @pieces
 *
 * Return: How many of them are of no more use, or %-EPROTO.
 */
int tbtrunk_channel_hear_pieces(struct tbtrunk_channel *channel, const struct tbtrunk_piece *first,
				struct tbtrunk_held *pieces, unsigned int count)
{
	u32 seq = le32_to_cpu(first->seq), whole = channel->whole;
	unsigned int i, spare = 0;

	if (!channel->peer_epoch ||
	    le32_to_cpu(first->pair) != tbtrunk_pair(channel->peer_epoch, channel->epoch))
		return count;

	/* The pair proves that the other end has heard of this one, even if its grant is late */
	tbtrunk_channel_set_joined(channel, true);

	for (i = 0; i < count; i++) {
		int ret = tbtrunk_channel_hold(channel, seq + i, &pieces[i]);

		if (ret == -EPROTO)
			goto err_restart;
		spare += !!ret;
	}

	while (channel->missing != channel->granted) {
		const struct tbtrunk_held *held = tbtrunk_channel_held(channel, channel->missing);

		if (!held->page)
			break;

		channel->missing++;
		if (held->last)
			channel->whole = channel->missing;
		else if (channel->missing - channel->whole == TBTRUNK_MAX_PIECES)
			goto err_restart;
	}

	if (channel->whole != whole)
		channel->ops->readable(channel->data);
	return spare;

err_restart:
	tbtrunk_channel_restart(channel);
	return -EPROTO;
}

/* Returns the next message, %NULL if there is none, or -ENOMEM if it has to wait */
struct sk_buff *tbtrunk_channel_take(struct tbtrunk_channel *channel, struct napi_struct *napi)
{
	struct tbtrunk_held *held, *start = tbtrunk_channel_held(channel, channel->taken);
	unsigned int head, frags = 0, bytes = 0;
	u32 seq = channel->taken;
	struct sk_buff *skb;

	if (channel->taken == channel->whole)
		return NULL;

	if (start->raw) {
		while (!start->last)
			start = tbtrunk_channel_held(channel, ++seq);
		head = start->size;
	} else {
		head = start->size <= TBTRUNK_COPY_ALL ? start->size : TBTRUNK_COPY_HEAD;
	}

	skb = napi ? napi_alloc_skb(napi, NET_IP_ALIGN + head) : dev_alloc_skb(head);
	if (!skb)
		return ERR_PTR(-ENOMEM);

	/* Either way, a message starts at a multiple of four bytes */
	skb_reserve(skb, napi ? NET_IP_ALIGN : 0);
	skb_mark_for_recycle(skb);
	skb_put_data(skb, page_address(start->page) + start->offset, head);
	start->offset += head;
	start->size -= head;
	do {
		held = tbtrunk_channel_held(channel, channel->taken++);
		if (held->size)
			skb_fill_page_desc(skb, frags++, held->page, held->offset, held->size);
		else
			tbtrunk_held_release(held);
		bytes += held->size;
		held->page = NULL;
	} while (!held->last);
	skb->len += bytes;
	skb->data_len = bytes;
	skb->truesize += frags * PAGE_SIZE;
	*(u32 *)skb->cb = channel->breaks;

	if (channel->taken + channel->window - channel->granted >= channel->window / 4)
		tbtrunk_channel_grant(channel);
	return skb;
}
