// SPDX-License-Identifier: GPL-2.0-only
/*
 * One direction of a trunk: a real TX queue and a real RX queue on real rings
 */

#include <kunit/resource.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "fake_trunk.h"

/* Slots that are contiguous for every link */
#define FAKE_RUN_SLOTS	4
#define FAKE_RUN_SIZE	(FAKE_RUN_SLOTS * TBTRUNK_SLOT_SIZE)

static dma_addr_t fake_dma_base(unsigned int link, enum tbtrunk_dir dir)
{
	return (dma_addr_t)(2 * link + dir + 1) * SZ_64M;
}

/* Each link sees the runs in another order. This is its own inverse. */
static u32 fake_dma_shuffle(unsigned int link, u32 offset)
{
	return offset ^ (link * FAKE_RUN_SIZE);
}

static u8 *fake_dma_translate(struct fake_trunk *ft, unsigned int link, enum tbtrunk_dir dir,
			      const struct fake_frame *frame)
{
	dma_addr_t offset = frame->address - fake_dma_base(link, dir);
	/* The controller may fill all of a receive buffer */
	u32 size = dir == TBTRUNK_TX ? frame->size : TB_MAX_FRAME_SIZE;

	KUNIT_ASSERT_TRUE_MSG(ft->test,
			      offset < ft->hosts[dir].pool->length &&
			      offset % TBTRUNK_SLOT_SIZE + size <= TBTRUNK_SLOT_SIZE,
			      "link %u has no slot at %pad", link, &frame->address);
	return ft->hosts[dir].memory + fake_dma_shuffle(link, offset);
}

static int fake_pool_map(struct tbtrunk_pool *pool, unsigned int link, enum tbtrunk_dir dir)
{
	struct scatterlist *sg;
	struct sg_table sgt;
	unsigned int i;
	int ret;

	ret = sg_alloc_table(&sgt, (u32)pool->length / FAKE_RUN_SIZE, GFP_KERNEL);
	if (ret)
		return ret;

	for_each_sgtable_dma_sg(&sgt, sg, i) {
		sg_dma_address(sg) = fake_dma_base(link, dir) +
				     fake_dma_shuffle(link, i * FAKE_RUN_SIZE);
		sg_dma_len(sg) = FAKE_RUN_SIZE;
	}

	ret = tbtrunk_table_init(&pool->maps[link].table, &sgt, 0, pool->length);
	sg_free_table(&sgt);
	return ret;
}

static void fake_pool_free(void *data)
{
	struct tbtrunk_pool *pool = data;
	unsigned int link;

	for (link = 0; link < TBTRUNK_MAX_LINKS; link++)
		tbtrunk_table_destroy(&pool->maps[link].table);
	tbtrunk_pool_put(pool);
}

static void fake_host_attention(void *owner)
{
	struct fake_host *host = owner;

	host->attention = true;
}

static void fake_queue_set_origin(struct tbtrunk_queue *q, u64 origin)
{
	q->head = origin;
	q->next = origin;
	q->tail = origin;
	q->cq_head = origin;
	q->cq_tail = origin;
	q->queued = origin;
	q->posted = origin;
	q->reaped = origin;
	q->unreported = origin;
	q->ack = origin;
	q->credit = (struct tbtrunk_credit){ origin, origin };
}

static void fake_host_init(struct fake_trunk *ft, enum tbtrunk_dir dir)
{
	u32 size = (ft->terms.pool_slots ?: 64) * TBTRUNK_SLOT_SIZE;
	struct fake_host *host = &ft->hosts[dir];
	struct kunit *test = ft->test;
	struct tbtrunk_queue *q;
	unsigned int link, i;
	struct page **pages;

	host->memory = kunit_kmalloc(test, size, GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, host->memory);
	pages = kunit_kcalloc(test, PFN_UP(size), sizeof(*pages), GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, pages);
	for (i = 0; i < PFN_UP(size); i++)
		pages[i] = virt_to_page(host->memory + i * PAGE_SIZE);

	host->pool = tbtrunk_pool_alloc(size, dir == TBTRUNK_TX ? TBTRUNK_POOL_SEND :
								  TBTRUNK_POOL_RECV);
	KUNIT_ASSERT_NOT_NULL(test, host->pool);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, fake_pool_free, host->pool), 0);
	host->pool->pages = pages;
	for (link = 0; link < ft->terms.nr_rails; link++)
		KUNIT_ASSERT_EQ(test, fake_pool_map(host->pool, link, dir), 0);

	q = kunit_kzalloc(test, sizeof(*q), GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, q);
	init_waitqueue_head(&host->wait);
	tbtrunk_queue_init(q, dir, &host->wait, &host->status, fake_host_attention, host);
	fake_queue_set_origin(q, ft->terms.origin);
	q->reliable = ft->terms.reliable;
	q->stamped = ft->terms.stamped;
	ft->queues[dir] = q;
}

/* Puts guard bytes into the receiver's pool */
void fake_trunk_wipe(struct fake_trunk *ft, u32 slot, u32 length)
{
	memset(ft->hosts[TBTRUNK_RX].memory + slot * TBTRUNK_SLOT_SIZE, FAKE_TRUNK_GUARD, length);
}

static void fake_trunk_fill(struct fake_trunk *ft)
{
	u64 *words = (u64 *)ft->hosts[TBTRUNK_TX].memory;
	size_t i, size = ft->hosts[TBTRUNK_TX].pool->length;

	for (i = 0; i < size / sizeof(*words); i++)
		words[i] = (i + 1) * 0x9e3779b97f4a7c15ULL;
	fake_trunk_wipe(ft, 0, size);
}

static void fake_trunk_destroy(void *data)
{
	struct fake_trunk *ft = data;

	tbtrunk_queue_destroy(ft->queues[TBTRUNK_TX]);
	tbtrunk_queue_destroy(ft->queues[TBTRUNK_RX]);
}

/* Returns a connected trunk that goes away with @test */
struct fake_trunk *fake_trunk_create(struct kunit *test, const struct fake_terms *terms)
{
	struct fake_trunk *ft = kunit_kzalloc(test, sizeof(*ft), GFP_KERNEL);
	unsigned int i;

	KUNIT_ASSERT_NOT_NULL(test, ft);
	ft->test = test;
	ft->terms = *terms;
	fake_host_init(ft, TBTRUNK_TX);
	fake_host_init(ft, TBTRUNK_RX);
	fake_trunk_fill(ft);

	for (i = 0; i < terms->nr_rails; i++) {
		struct fake_rail *rail = &ft->rails[i];

		rail->link = (i + 1) % terms->nr_rails;
		rail->nhi = fake_nhi_create(test, 2, 0);
		rail->rings[TBTRUNK_TX] = fake_ring_alloc(rail->nhi, true, terms->ring_size ?: 64);
		rail->rings[TBTRUNK_RX] = fake_ring_alloc(rail->nhi, false, terms->ring_size ?: 64);
	}

	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, fake_trunk_destroy, ft), 0);
	fake_trunk_connect(ft, terms);
	return ft;
}

/* Carries on from what the receiver has, on all rails or on the first few */
void fake_trunk_connect(struct fake_trunk *ft, const struct fake_terms *terms)
{
	u64 received = ft->queues[TBTRUNK_RX]->reaped;
	u8 weights[TBTRUNK_MAX_RAILS];
	unsigned int i, dir;

	ft->nr_rails = terms->nr_rails;
	for (i = 0; i < ft->nr_rails; i++) {
		struct fake_rail *rail = &ft->rails[i];

		weights[i] = terms->weights[i] ?: 1;
		rail->frames = 0;
		rail->fault_count = 0;
		for (dir = TBTRUNK_TX; dir <= TBTRUNK_RX; dir++) {
			tbtrunk_queue_attach(ft->queues[dir], rail->rings[dir]->ring, rail->link);
			fake_ring_start(rail->rings[dir]);
		}
	}

	for (dir = TBTRUNK_TX; dir <= TBTRUNK_RX; dir++) {
		tbtrunk_queue_prepare(ft->queues[dir], weights, terms->unit ?: 1,
				      terms->eofs ?: TBTRUNK_EOFS_ALL, !terms->no_credits);
		KUNIT_ASSERT_EQ(ft->test, tbtrunk_queue_rewind(ft->queues[dir], received), 0);
		tbtrunk_queue_start(ft->queues[dir]);
	}
}

void fake_trunk_disconnect(struct fake_trunk *ft)
{
	unsigned int i, dir;

	for (dir = TBTRUNK_TX; dir <= TBTRUNK_RX; dir++) {
		tbtrunk_queue_stop(ft->queues[dir]);
		for (i = 0; i < ft->nr_rails; i++)
			fake_ring_stop(ft->rails[i].rings[dir]);
		tbtrunk_queue_detach(ft->queues[dir]);
	}
	ft->nr_rails = 0;
}

void fake_trunk_end(struct fake_trunk *ft, int error)
{
	fake_trunk_disconnect(ft);
	tbtrunk_queue_end(ft->queues[TBTRUNK_TX], error);
	tbtrunk_queue_end(ft->queues[TBTRUNK_RX], error);
}

/* Gives an ended trunk a new session, with cookies from 0 */
void fake_trunk_restart(struct fake_trunk *ft)
{
	unsigned int dir;

	for (dir = TBTRUNK_TX; dir <= TBTRUNK_RX; dir++) {
		tbtrunk_queue_restart(ft->queues[dir]);
		ft->hosts[dir].added = 0;
		ft->hosts[dir].attention = false;
	}
	fake_trunk_wipe(ft, 0, ft->hosts[TBTRUNK_RX].pool->length);
	fake_trunk_connect(ft, &ft->terms);
}

/* Has the receiver write a report, which the caller may deliver */
struct tbtrunk_credit fake_trunk_tell(struct fake_trunk *ft)
{
	struct tbtrunk_queue *rx = ft->queues[TBTRUNK_RX];

	guard(spinlock_bh)(&rx->lock);
	rx->credit = (struct tbtrunk_credit){ rx->posted, rx->reaped };
	return rx->credit;
}

/* A keep-alive */
void fake_trunk_report(struct fake_trunk *ft)
{
	struct tbtrunk_credit report = fake_trunk_tell(ft);

	KUNIT_ASSERT_EQ(ft->test, tbtrunk_queue_credit(ft->queues[TBTRUNK_TX], &report), 0);
}

/* Reports only if the receiver has asked to. Returns true if it has. */
bool fake_trunk_attend(struct fake_trunk *ft)
{
	struct fake_host *host = &ft->hosts[TBTRUNK_RX];

	/* After a fault, the request stays for the test to see */
	if (!host->attention || ft->queues[TBTRUNK_RX]->fault)
		return false;

	host->attention = false;
	fake_trunk_report(ft);
	return true;
}

/* Returns false if the frame is lost */
static bool fake_rail_carry(struct fake_rail *rail, struct fake_frame *frame)
{
	if (rail->frames++ - rail->fault_at >= rail->fault_count)
		return true;

	switch (rail->fault) {
	case FAKE_FAULT_LOSE:
		return false;
	case FAKE_FAULT_CRC:
		frame->errors = RING_DESC_CRC_ERROR;
		break;
	case FAKE_FAULT_OVERRUN:
		frame->errors = RING_DESC_BUFFER_OVERRUN;
		break;
	case FAKE_FAULT_TRUNCATE:
		frame->size--;
		break;
	case FAKE_FAULT_PDF:
		frame->eof = 15;
		break;
	}
	return true;
}

/* Sends up to @limit frames on a rail, and returns how many */
unsigned int fake_trunk_move(struct fake_trunk *ft, unsigned int index, unsigned int limit)
{
	struct fake_rail *rail = &ft->rails[index];
	struct fake_ring *tx = rail->rings[TBTRUNK_TX], *rx = rail->rings[TBTRUNK_RX];
	unsigned int frames = fake_ring_ready(tx), room = fake_ring_ready(rx), i;

	if (ft->queues[TBTRUNK_TX]->credits)
		KUNIT_ASSERT_LE_MSG(ft->test, frames, room, "rail %u lacks a descriptor", index);

	/* End-to-end flow control holds the others back */
	frames = min3(frames, room, limit);

	for (i = 0; i < frames; i++) {
		struct fake_frame frame;
		const u8 *data;

		fake_ring_complete(tx, &frame);
		KUNIT_ASSERT_EQ(ft->test, frame.sof, TBTRUNK_SOF);
		data = fake_dma_translate(ft, rail->link, TBTRUNK_TX, &frame);
		if (!fake_rail_carry(rail, &frame))
			continue;

		fake_ring_complete(rx, &frame);
		memcpy(fake_dma_translate(ft, rail->link, TBTRUNK_RX, &frame), data, frame.size);
	}
	return frames;
}

/* Delivers the interrupts of all rails, waits for their work, and returns how many */
unsigned int fake_trunk_interrupt(struct fake_trunk *ft)
{
	unsigned int i, total = 0;

	for (i = 0; i < ft->nr_rails; i++) {
		unsigned int count = fake_nhi_interrupt(ft->rails[i].nhi);

		if (!count)
			continue;
		flush_work(&ft->queues[TBTRUNK_TX]->work);
		flush_work(&ft->queues[TBTRUNK_RX]->work);
		total += count;
	}
	return total;
}

/*
 * Runs until nothing happens, with @pace frames on each rail between
 * interrupts. Nobody polls and there is no keep-alive, so a missing interrupt
 * or report leaves the transfer unfinished.
 */
void fake_trunk_settle(struct fake_trunk *ft, unsigned int pace)
{
	unsigned int i, events;

	do {
		events = fake_trunk_attend(ft);
		for (i = 0; i < ft->nr_rails; i++)
			events += fake_trunk_move(ft, i, pace);
		events += fake_trunk_interrupt(ft);
	} while (events);
}

int fake_trunk_add(struct fake_trunk *ft, enum tbtrunk_dir dir, u32 slot, u32 length, u32 flags)
{
	struct fake_host *host = &ft->hosts[dir];
	struct tbtrunk_op op = {
		.flags = flags,
		.offset = slot * TBTRUNK_SLOT_SIZE,
		.length = length,
		.cookie = host->added,
	};
	int ret;

	KUNIT_ASSERT_LE(ft->test, op.offset + op.length, host->pool->length);

	scoped_guard(spinlock_bh, &ft->queues[dir]->lock)
		ret = tbtrunk_queue_add(ft->queues[dir], host->pool, &op);
	host->added += !ret;
	return ret;
}

/* Ends a batch on both hosts */
void fake_trunk_submit(struct fake_trunk *ft)
{
	tbtrunk_queue_run(ft->queues[TBTRUNK_RX]);
	tbtrunk_queue_run(ft->queues[TBTRUNK_TX]);
}

bool fake_trunk_collect(struct fake_trunk *ft, enum tbtrunk_dir dir,
			struct tbtrunk_completion *completion)
{
	struct tbtrunk_completion *first;

	if (!tbtrunk_queue_peek(ft->queues[dir], &first))
		return false;

	*completion = *first;
	tbtrunk_queue_consume(ft->queues[dir], 1);
	return true;
}
