// SPDX-License-Identifier: GPL-2.0-only
/*
 * What the RDMA device refuses, and the errors and flushes that follow. Host A asks.
 */

#include "lib/dmabuf.h"
#include "lib/verbs.h"

#define SIZE	(256 * KiB)

enum flaw { WRONG_KEY, OLD_KEY, OTHER_PD, BEFORE, PAST, WRAPS, MR_DENIES, QP_DENIES, NR_FLAWS };

static unsigned int access_for(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE ? IBV_ACCESS_REMOTE_WRITE :
	       opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/* Changes what @end says of its memory, which leaves a slot free at each end */
static void spoil(struct end *end, enum flaw flaw, unsigned int access, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(flaw == OTHER_PD ? ibv_alloc_pd(context) : pd,
				       end->mem + SLOT, SIZE - 2 * SLOT,
				       flaw != MR_DENIES ? ALL_ACCESS :
				       access == IBV_ACCESS_LOCAL_WRITE ? 0 : ALL_ACCESS & ~access);

	CHECK(mr);
	end->mine.key = mr->rkey ^ (flaw == WRONG_KEY);
	end->mine.address = flaw == WRAPS ? -8ULL : (uintptr_t)mr->addr;
	end->mine.address += flaw == BEFORE ? -8UL : flaw == PAST ? mr->length - length + 8 : 0;
	if (flaw == OLD_KEY)
		VERB(ibv_dereg_mr(mr));
}

static void remote_checks(void)
{
	enum ibv_wr_opcode opcode = test->arg[0];
	size_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 200000;
	unsigned int access = access_for(opcode);

	verbs_setup();
	for (enum flaw flaw = 0; flaw < NR_FLAWS; flaw++) {
		struct end *end = end_create(.deny = flaw == QP_DENIES ? access : 0);

		if (host == HOST_B) {
			spoil(end, flaw, access, length);
			data_fill(end->mem, SIZE, 1, 0);
		}
		end_connect(end);
		if (host == HOST_A) {
			end_send(end, opcode, 0, length, 0);
			end_send(end, IBV_WR_SEND, 1, 1, 0);
			CHECK_EQ(expect(end->sends, REM_ACCESS_ERR).wr_id, 0);
			CHECK_EQ(expect(end->sends, WR_FLUSH_ERR).wr_id, 1);
			guard_check(end->mem, SIZE);
		} else {
			expect_event(IBV_EVENT_QP_ACCESS_ERR);
			data_check(end->mem, SIZE, 1, 0);
		}
		CHECK_EQ(end_state(end), IBV_QPS_ERR);
		host_barrier();
		end_destroy(end);
	}
}

VARIANT(write_checks, remote_checks, .arg = { IBV_WR_RDMA_WRITE })
VARIANT(read_checks, remote_checks, .arg = { IBV_WR_RDMA_READ })
VARIANT(atomic_checks, remote_checks, .arg = { IBV_WR_ATOMIC_FETCH_AND_ADD })

/* The sender of a UC message never learns what became of it */
TEST(uc_write_checks)
{
	verbs_setup();
	for (enum flaw flaw = 0; flaw < NR_FLAWS; flaw++) {
		struct end *end = end_create(.type = IBV_QPT_UC, .deny = flaw == QP_DENIES ?
					     IBV_ACCESS_REMOTE_WRITE : 0);

		if (host == HOST_B)
			spoil(end, flaw, IBV_ACCESS_REMOTE_WRITE, 200000);
		data_fill(end->mem, SIZE, my_seed(1), 0);
		end_connect(end);
		if (host == HOST_A) {
			end_send(end, IBV_WR_RDMA_WRITE, 0, 200000, 0);
			expect(end->sends, SUCCESS);
		} else {
			expect_event(IBV_EVENT_QP_ACCESS_ERR);
			CHECK_EQ(end_state(end), IBV_QPS_ERR);
			data_check(end->mem, SIZE, my_seed(1), 0);
		}
		host_barrier();
		end_destroy(end);
	}
}

/* The flaw is in what host A sends from, reads into, or receives into */
static void local_checks(void)
{
	enum ibv_wr_opcode opcode = test->arg[0];
	bool receives = opcode == IBV_WR_SEND;

	verbs_setup();
	for (enum flaw flaw = 0; flaw < MR_DENIES + (opcode != IBV_WR_RDMA_WRITE); flaw++) {
		size_t length = flaw % 2 ? 16 : 20000;
		struct end *end = end_create();

		if (host == HOST_A)
			spoil(end, flaw, IBV_ACCESS_LOCAL_WRITE, length);
		data_fill(end->mem, SIZE, my_seed(1), 0);
		end_connect(end);

		if (host == HOST_A && receives)
			end_recv(end, 0, length);
		else if (host == HOST_A || receives)
			end_send(end, opcode, 0, length, 0);

		if (host == HOST_A)
			expect(receives ? end->recvs : end->sends, LOC_PROT_ERR);
		else if (receives)
			expect(end->sends, REM_OP_ERR);
		host_barrier();
		data_check(end->mem, SIZE, my_seed(1), 0);
		end_destroy(end);
	}
}

VARIANT(source_checks, local_checks, .arg = { IBV_WR_RDMA_WRITE })
VARIANT(destination_checks, local_checks, .arg = { IBV_WR_RDMA_READ })
VARIANT(receive_checks, local_checks, .arg = { IBV_WR_SEND })

/* The flush takes many turns. A restart between two succeeds, and no request slips through. */
TEST(restart_during_flush)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	static struct ibv_send_wr wrs[4096];
	struct ibv_sge bad, good;
	struct end *end;

	verbs_setup();
	end = end_pair(.type = IBV_QPT_UD, .depth = ARRAY_SIZE(wrs));
	bad = end_sge(end, 0, 4097);
	good = end_sge(end, 0, 1);
	for (unsigned int i = 0; i < ARRAY_SIZE(wrs); i++) {
		wrs[i] = end_wr(end, IBV_WR_SEND, i ? &good : &bad, 0);
		wrs[i].next = i + 1 < ARRAY_SIZE(wrs) ? &wrs[i + 1] : NULL;
	}
	end_post(end, wrs);

	expect(end->sends, LOC_LEN_ERR);
	CHECK_EQ(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE), 0);
	for (unsigned int i = 1; i < ARRAY_SIZE(wrs); i++)
		expect(end->sends, WR_FLUSH_ERR);
	end_send(end, IBV_WR_SEND, 0, 1, 0);
	expect(end->sends, SUCCESS);
}

TEST(requests_before_a_bad_one_succeed)
{
	struct end *end;

	verbs_setup();
	end = end_create(.size = 4 * MiB);
	data_fill(end->mem, 4 * MiB, my_seed(1), 0);
	end_connect(end);
	if (host == HOST_B) {
		expect_event(IBV_EVENT_QP_REQ_ERR);
		return;
	}

	end_send(end, IBV_WR_RDMA_READ, 0, 3 * MiB, 0);
	end_send(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 3 * MiB, 8, 4);
	expect(end->sends, SUCCESS);
	expect(end->sends, REM_INV_REQ_ERR);
	data_check(end->mem, 3 * MiB, peer_seed(1), 0);
}

static void too_long(void)
{
	enum ibv_qp_type type = test->arg[0];
	struct end *end;

	verbs_setup();
	end = end_create(.type = type);
	end_recv(end, 0, 99);
	end_recv(end, SLOT, SLOT);
	end_connect(end);

	if (host == HOST_A) {
		memset(end->mem, 0, 100);
		end_send(end, IBV_WR_SEND, 0, 100, 0);
		completion(end->sends,
			   type == IBV_QPT_RC ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_SUCCESS);
		return;
	}

	CHECK_EQ(expect(end->recvs, LOC_LEN_ERR).wr_id, 0);
	guard_check(end->mem, SIZE);
	if (type == IBV_QPT_UD)
		CHECK_EQ(end_state(end), IBV_QPS_RTS);
	else
		CHECK_EQ(expect(end->recvs, WR_FLUSH_ERR).wr_id, SLOT);
}

VARIANT(rc_too_long, too_long, .arg = { IBV_QPT_RC })
VARIANT(uc_too_long, too_long, .arg = { IBV_QPT_UC })
VARIANT(ud_too_long, too_long, .arg = { IBV_QPT_UD })

TEST(no_receive_holds_up_no_other)
{
	struct end *waiting, *giving_up, *other;
	long long replies;

	verbs_setup();
	replies = verbs_counter("not_ready_replies");
	waiting = end_pair(.size = 8 * MiB);
	giving_up = end_pair(.rnr_tries = 3);
	other = end_pair();

	if (host == HOST_A) {
		data_fill(waiting->mem, 8 * MiB, 1, 0);
		end_send(waiting, IBV_WR_SEND, 0, 6 * MiB, 0);
		end_send(waiting, IBV_WR_RDMA_WRITE_WITH_IMM, 6 * MiB, 2 * MiB, 6 * MiB);
		end_send(giving_up, IBV_WR_SEND, 0, 1, 0);
		end_send(other, IBV_WR_RDMA_WRITE, 0, SIZE, 0);
		expect(other->sends, SUCCESS);
		expect(giving_up->sends, RNR_RETRY_EXC_ERR);
		expect_none(waiting->sends);
	}
	host_barrier();

	for (unsigned int i = 0; i < 2; i++) {
		if (host == HOST_A) {
			expect(waiting->sends, SUCCESS);
			continue;
		}
		/* Seven would be the limit if it were one */
		WAIT_FOR(verbs_counter("not_ready_replies") > replies + 20);
		end_recv(waiting, 0, 6 * MiB);
		CHECK_EQ(expect(waiting->recvs, SUCCESS).byte_len, i ? 2 * MiB : 6 * MiB);
		replies = verbs_counter("not_ready_replies");
	}
	if (host == HOST_B)
		data_check(waiting->mem, 8 * MiB, 1, 0);
}

TEST(uc_drops_whole_messages)
{
	struct end *end;

	verbs_setup();
	end = end_pair(.type = IBV_QPT_UC);
	data_fill(end->mem, SIZE / 2, my_seed(1), 0);
	end_send(end, IBV_WR_SEND, 0, SIZE / 2, 0);
	expect(end->sends, SUCCESS);
	host_barrier();
	guard_check(end->mem + SIZE / 2, SIZE / 2);

	end_recv(end, SIZE / 2, SIZE / 2);
	host_barrier();
	end_send(end, IBV_WR_SEND, 5, 70000, 0);
	CHECK_EQ(expect(end->recvs, SUCCESS).byte_len, 70000);
	data_check(end->mem + SIZE / 2, 70000, peer_seed(1), 5);
}

TEST(send_beats_the_other_end)
{
	long long rewinds;
	struct end *end;

	verbs_setup();
	rewinds = verbs_counter("rewinds");
	end = end_meet(end_create());
	if (host == HOST_A) {
		data_fill(end->mem, SIZE, 1, 0);
		end_start(end);
		end_send(end, IBV_WR_SEND, 0, SIZE, 0);
		WAIT_FOR(verbs_counter("rewinds") > rewinds + 2);
		host_barrier();
		expect(end->sends, SUCCESS);
		return;
	}

	host_barrier();
	end_recv(end, 0, SIZE);
	end_start(end);
	expect(end->recvs, SUCCESS);
	data_check(end->mem, SIZE, 1, 0);
}

enum loss { DESTROYED, FAILED, TAKEN };

/* In the last case it is there, but connected to another */
static void other_end_lost(void)
{
	struct end *end, *rival;

	verbs_setup();
	end = end_pair(.timeout = 1);
	rival = end_create(.timeout = 1);
	if (host == HOST_B) {
		end_recv(end, 0, SIZE);
		if (test->arg[0] == DESTROYED)
			end_destroy(end);
		else if (test->arg[0] == FAILED)
			end_move(end, IBV_QPS_ERR);
	} else if (test->arg[0] == TAKEN) {
		rival->peer = end->peer;
		end = rival;
		end_start(end);
	}
	host_barrier();

	if (host == HOST_A) {
		end_recv(end, 0, 1);
		end_send(end, IBV_WR_SEND, 0, 100000, 0);
		end_send(end, IBV_WR_RDMA_READ, 1, 1, 0);
		expect(end->sends, RETRY_EXC_ERR);
		expect(end->sends, WR_FLUSH_ERR);
		expect(end->recvs, WR_FLUSH_ERR);
	}
	host_barrier();
	if (host == HOST_B && test->arg[0] == TAKEN)
		expect_none(end->recvs);
}

VARIANT(other_end_destroyed, other_end_lost, .arg = { DESTROYED })
VARIANT(other_end_failed, other_end_lost, .arg = { FAILED })
VARIANT(other_end_taken, other_end_lost, .arg = { TAKEN })

/* Host A has gone back many times by then, and host B hears of that before the new start */
TEST(both_ends_start_anew)
{
	long long rewinds;
	struct end *end;

	verbs_setup();
	rewinds = verbs_counter("rewinds");
	end = end_pair();
	if (host == HOST_B)
		end_move(end, IBV_QPS_RESET);
	host_barrier();
	if (host == HOST_A) {
		end_send(end, IBV_WR_SEND, 0, 8, 0);
		WAIT_FOR(verbs_counter("rewinds") > rewinds + 16);
	}
	host_barrier();

	end->mine.psn = 5;
	end->peer.psn = 5;
	if (host == HOST_B) {
		long long received;

		end_move(end, IBV_QPS_INIT);
		end_start(end);
		received = verbs_counter("received_bytes");
		WAIT_FOR(verbs_counter("received_bytes") > received);
	}
	host_barrier();
	if (host == HOST_A) {
		end_move(end, IBV_QPS_RESET);
		rewinds = verbs_counter("rewinds");
		end_move(end, IBV_QPS_INIT);
		end_start(end);
		end_send(end, IBV_WR_RDMA_WRITE, 0, 8, 0);
		expect(end->sends, SUCCESS);
		CHECK_LE(verbs_counter("rewinds") - rewinds, 4);
	}
}

TEST(flush_and_reset)
{
	struct ibv_send_wr *bad, wr;
	struct ibv_sge sge;
	struct end *end;

	verbs_setup();
	end = end_pair();
	sge = end_sge(end, 0, 8);
	wr = end_wr(end, IBV_WR_SEND, &sge, 0);
	wr.send_flags = 0;
	end_post(end, &wr);
	host_barrier();
	end_move(end, IBV_QPS_ERR);
	host_barrier();

	/* What is posted afterwards is flushed too, signalled or not */
	end_post(end, &wr);
	end_recv(end, 7, 8);
	expect(end->sends, WR_FLUSH_ERR);
	expect(end->sends, WR_FLUSH_ERR);
	CHECK_EQ(expect(end->recvs, WR_FLUSH_ERR).wr_id, 7);

	end_move(end, IBV_QPS_RESET);
	end_move(end, IBV_QPS_INIT);
	end_recv(end, 8, 8);
	CHECK_EQ(ibv_post_send(end->qp, &wr, &bad), EINVAL);
	end_move(end, IBV_QPS_RESET);
	end_move(end, IBV_QPS_INIT);
	end_recv(end, 9, 8);
	end->mine.psn = 5;
	end_connect(end);
	end_send(end, IBV_WR_SEND, 0, 8, 0);
	expect(end->sends, SUCCESS);
	CHECK_EQ(expect(end->recvs, SUCCESS).wr_id, 9);
}

/* The buffer is written again once its request has been given up, in each of three ways */
TEST(abandoned_send_gives_no_wrong_byte, .model = true)
{
	verbs_setup();
	defer_shell("usb4-model clear");
	for (unsigned int way = 0; way < 3; way++) {
		struct end *later, *end = end_pair();
		struct ibv_wc wc;

		end_recv(end, 0, SIZE);
		host_barrier();
		if (host == HOST_A) {
			data_fill(end->mem, SIZE, 1, 0);
			model("fault stall ms=200 count=4");
			end_send(end, IBV_WR_SEND, 0, 60000, 0);
			if (way == 2)
				VERB(ibv_dereg_mr(end->mr));
			else
				end_move(end, way ? IBV_QPS_RESET : IBV_QPS_ERR);
			if (!way)
				WAIT_FOR(ibv_poll_cq(end->sends, 1, &wc));
			data_fill(end->mem, SIZE, 2, 0);
			model("clear");
		}

		/* This follows on the same channel */
		host_barrier();
		later = end_pair();
		end_send(later, IBV_WR_RDMA_WRITE, 0, SIZE, 0);
		expect(later->sends, SUCCESS);
		host_barrier();
		if (host == HOST_B && ibv_poll_cq(end->recvs, 1, &wc) && !wc.status)
			data_check(end->mem, 60000, 1, 0);
	}
}

TEST(completion_queue_overruns)
{
	struct end *end;

	verbs_setup();
	end = end_pair(.depth = 4);
	for (unsigned int i = 0; i < 5; i++) {
		if (host == HOST_B)
			end_recv(end, i, 1);
		host_barrier();
		if (host == HOST_A) {
			end_send(end, IBV_WR_SEND, 0, 1, 0);
			if (i < 4)
				expect(end->sends, SUCCESS);
		}
		host_barrier();
	}
	if (host == HOST_A)
		return;

	expect_event(IBV_EVENT_CQ_ERR);
	expect_event(IBV_EVENT_QP_FATAL);
	for (unsigned int i = 0; i < 4; i++)
		CHECK_EQ(expect(end->recvs, SUCCESS).wr_id, i);
}

TEST(keys_follow_no_rule)
{
	uint32_t ever = 0, always = UINT32_MAX, previous = 0, steps = 0;
	void *mem = alloc_pages(SLOT);

	verbs_setup();
	for (unsigned int i = 0; i < 64; i++) {
		struct ibv_mr *mr = ibv_reg_mr(pd, mem, 1, 0);

		CHECK(mr);
		ever |= mr->rkey;
		always &= mr->rkey;
		steps += mr->rkey > previous;
		previous = mr->rkey;
		VERB(ibv_dereg_mr(mr));
	}
	CHECK(ever == UINT32_MAX && !always && steps > 8 && steps < 56);
}

TEST(bad_registrations)
{
	struct dmabuf buf = dmabuf_create(HEAP, SIZE, O_RDONLY);
	uint8_t *mem = alloc_pages(2 * SLOT);
	size_t pinned;

#define REFUSED(call, error)	CHECK_ERRNO((call) ? 0 : -1, error)
	verbs_setup();
	pinned = pinned_bytes();
	REFUSED(ibv_reg_mr(pd, mem, 0, 0), EINVAL);
	REFUSED(ibv_reg_mr(pd, mem, SLOT, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	REFUSED(ibv_reg_mr(pd, mem, limits.max_mr_size + 1, 0), EINVAL);
	REFUSED(ibv_reg_mr_iova2(pd, mem, 2 * SLOT, -SLOT, 0), EINVAL);
	SYS(mprotect(mem + SLOT, SLOT, PROT_READ));
	REFUSED(ibv_reg_mr(pd, mem, SLOT + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);

	/* RCCL takes this one to mean that DMA-BUFs work */
	REFUSED(ibv_reg_dmabuf_mr(pd, 0, SLOT, 0, -1, 0), EBADF);
	REFUSED(ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0), EBADF);
	REFUSED(ibv_reg_dmabuf_mr(pd, SLOT, SIZE, 0, buf.fd, 0), ERANGE);
	REFUSED(ibv_reg_dmabuf_mr(pd, 0, SIZE, 0, buf.fd, IBV_ACCESS_LOCAL_WRITE), EACCES);
	CHECK_EQ(pinned_bytes(), pinned);
	CHECK(ibv_reg_mr(pd, mem, 2 * SLOT, IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_REMOTE_READ));
}
