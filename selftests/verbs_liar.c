// SPDX-License-Identifier: GPL-2.0-only
/*
 * Neither a peer that lies nor a process that scribbles gets round the RDMA device's checks
 *
 * For the first, host B writes the packets itself, through thunderbolt_test_verbs.
 */

#include "lib/dmabuf.h"
#include "lib/fuzz.h"
#include "lib/verbs.h"

#define SIZE	(256 * KiB)
/* More than the window of thunderbolt_test_verbs, and less than the driver queues */
#define LONG	(448 * KiB)
#define PACKETS	DEBUGFS "/thunderbolt_test_verbs/packets"
#define BULK	DEBUGFS "/thunderbolt_test_verbs/bulk"

/* As in drivers/infiniband/sw/tbtrunk/wire.h. The model's hosts are little-endian. */
enum { HELLO = 1, SEND, WRITE, READ, COMPARE_SWAP, FETCH_ADD, ANSWER, REPLY, DATAGRAM };
enum { OK, SEQUENCE, NOT_READY, ABSENT, INVALID, ACCESS };

struct packet {
	uint8_t opcode, flags, code, delay;
	uint32_t to, from, round, number, offset, total, size;
	uint64_t address;
	uint32_t key, immediate;
	uint64_t payload[8192];
};

#define HEADER	offsetof(struct packet, payload)

static struct packet out, in;
static int packets;

static void tell(size_t size)
{
	WAIT_FOR(write(packets, &out, HEADER + size) > 0);
}

/* Gives the next packet of @opcode, and drops those before it */
static struct packet *hear(unsigned int opcode)
{
	WAIT_FOR(read(packets, &in, sizeof(in)) > 0 && in.opcode == opcode);
	return &in;
}

static void load_liar(const char *in_place_of)
{
	shell("rmmod %s && modprobe thunderbolt_test_verbs", in_place_of);
	packets = SYS(open(PACKETS, O_RDWR | O_CLOEXEC));
	hear(HELLO);
}

static void greet(uint64_t id)
{
	out = (struct packet){ .opcode = HELLO, .address = id };
	tell(0);
}

static void become_liar(void)
{
	if (child_wait(shell_start("modprobe -qn thunderbolt_test_verbs")))
		test_skip("needs thunderbolt_test_verbs");
	verbs_setup();
	if (host == HOST_A)
		return;

	defer_shell("rmmod thunderbolt_test_verbs; modprobe thunderbolt_trunk_rdma");
	SYS(ibv_close_device(context));
	load_liar("thunderbolt_trunk_rdma");
	greet(1);
}

/* Host A gets a real end, and host B one that has only the cards */
static struct end *meet(struct end *end)
{
	if (host == HOST_B) {
		end = calloc(1, sizeof(*end));
		end->mine = (struct card){ .gid = verbs_gid, .qpn = 77, .psn = 100 };
	}
	end_meet(end);
	if (host == HOST_A)
		end_start(end);
	host_barrier();
	return end;
}

#define victim(...)	meet(host == HOST_A ? end_create(__VA_ARGS__) : NULL)

static void draft(const struct end *end, unsigned int opcode, unsigned int index, size_t size)
{
	memcpy(&out, &(struct packet){
		.opcode = opcode, .to = end->peer.qpn, .from = end->mine.qpn,
		.number = end->mine.psn + index, .total = size, .size = size,
		.address = end->peer.address, .key = end->peer.key }, HEADER);
}

TEST(atomic_runs_once)
{
	struct end *end;

	become_liar();
	end = victim();
	if (host == HOST_A)
		*(uint64_t *)end->mem = 1000;
	host_barrier();

	for (unsigned int i = 0; host == HOST_B && i < 6; i++) {
		draft(end, FETCH_ADD, i % 3, 16);
		out.total = 8;
		out.round = i / 3;
		out.payload[0] = 10;
		tell(16);
		CHECK_EQ(hear(ANSWER)->payload[0], 1000 + i % 3 * 10);
	}
	host_barrier();
	if (host == HOST_A)
		CHECK_EQ(*(uint64_t *)end->mem, 1030);
}

/* The second packet of a WRITE claims more, or another place, than the first was allowed */
TEST(write_changes_midway)
{
	become_liar();
	for (unsigned int lie = 0; lie < 4; lie++) {
		struct end *end = victim();

		if (host == HOST_B) {
			draft(end, WRITE, 0, 8);
			out.address += SIZE - 16;
			out.total = 16;
			tell(8);
			out.offset = 8;
			out.size += lie == 0;
			out.total += lie == 1;
			out.address += lie == 2;
			out.opcode = lie == 3 ? SEND : WRITE;
			tell(out.size);
			CHECK_EQ(hear(REPLY)->code, lie == 2 ? ACCESS : INVALID);
		} else {
			WAIT_FOR(end_state(end) == IBV_QPS_ERR);
			guard_check(end->mem + SIZE - 8, 8);
		}
	}
}

/* A new device uses a connection of the old one before it says who it is */
TEST(successor_greets_late)
{
	struct end *end;

	become_liar();
	end = victim();
	if (host == HOST_A) {
		WAIT_FOR(end_state(end) == IBV_QPS_ERR);
		guard_check(end->mem + 8, 8);
		return;
	}

	draft(end, WRITE, 0, 8);
	tell(8);
	CHECK_EQ(hear(REPLY)->code, OK);
	close(packets);
	load_liar("thunderbolt_test_verbs");
	draft(end, WRITE, 1, 8);
	out.address += 8;
	tell(8);
	greet(2);
}

/* It is the same device, and its first request overtakes its greeting */
TEST(request_beats_greeting)
{
	struct end *end;
	long long frames;

	become_liar();
	end = victim();
	if (host == HOST_B) {
		int bulk;

		close(packets);
		load_liar("thunderbolt_test_verbs");
		bulk = SYS(open(BULK, O_WRONLY | O_CLOEXEC));
		draft(end, WRITE, 0, 8);
		out.payload[0] = 77;
		WAIT_FOR(write(bulk, &out, HEADER + 8) > 0);
		/* Host A has sent something since, such as the acknowledgment */
		frames = shared_counter("rx_frames");
		WAIT_FOR(shared_counter("rx_frames") > frames);
		greet(1);
		CHECK_EQ(hear(REPLY)->code, OK);
	}
	host_barrier();
	if (host == HOST_A)
		CHECK_EQ(*(uint64_t *)end->mem, 77);
}

/* An answer that is too long, and an acknowledgment of what was never sent */
TEST(false_answers)
{
	struct end *end;

	become_liar();
	end = victim();
	if (host == HOST_A) {
		end_send(end, IBV_WR_RDMA_READ, 0, 64, 0);
		expect(end->sends, BAD_RESP_ERR);
		guard_check(end->mem, SIZE);
		return;
	}

	hear(READ);
	draft(end, REPLY, 0, 0);
	out.number = in.number + 2;
	tell(0);
	draft(end, ANSWER, 0, 65);
	out.number = in.number;
	tell(65);
}

/* Takes the rest of a long message, for which the channel has had no room so far */
static void check_no_later_bytes(unsigned int opcode)
{
	do {
		memset(&in, 0, sizeof(in));
		CHECK(!memchr(hear(opcode)->payload, 0xff, sizeof(in.payload)));
	} while (in.offset + in.size < LONG);
}

/* The memory is its owner's again after a false acknowledgment, or after a move to ERR */
static void withheld(void)
{
	bool reads = test->arg[0];
	long long frames;
	struct end *end;

	become_liar();
	frames = shared_counter("rx_frames");
	end = victim(.size = LONG);
	if (host == HOST_A) {
		memset(end->mem, 0, LONG);
		if (!reads)
			end_send(end, IBV_WR_SEND, 0, LONG, 0);
		host_barrier();
		host_barrier();
		if (reads)
			end_move(end, IBV_QPS_ERR);
		else
			expect(end->sends, SUCCESS);
		memset(end->mem, 0xff, LONG);
		host_barrier();
		return;
	}

	host_barrier();
	draft(end, READ, 0, 0);
	out.total = LONG;
	if (reads)
		tell(0);
	/* What is on the rings must have arrived, which is all that the window has room for */
	WAIT_FOR(shared_counter("rx_frames") - frames >= 64);
	draft(end, REPLY, 0, 0);
	out.number = end->peer.psn + 1;
	tell(0);
	host_barrier();
	host_barrier();
	check_no_later_bytes(reads ? ANSWER : SEND);
}

VARIANT(early_acknowledgment_shows_no_later_bytes, withheld)
VARIANT(read_shows_no_later_bytes, withheld, .arg = { true })

/* The reply comes only once the requester has asked again, and that is never answered */
TEST(late_reply)
{
	struct end *end;

	become_liar();
	end = victim();
	for (unsigned int i = 0; i < 2; i++) {
		if (host == HOST_A) {
			end_send(end, IBV_WR_RDMA_WRITE, 0, 8, 0);
			expect(end->sends, SUCCESS);
			continue;
		}

		WAIT_FOR(hear(WRITE)->number == end->peer.psn + i && in.round);
		draft(end, REPLY, 0, 0);
		out.number = in.number + 1;
		tell(0);
	}
}

/* A requester that asks once more may have had its answer since, and let the memory go */
TEST(spare_read)
{
	struct end *end;

	become_liar();
	end = victim();
	for (unsigned int i = 0; i < 3; i++) {
		if (host == HOST_B) {
			draft(end, READ, 0, 0);
			out.total = 8;
			out.round = i;
			tell(0);
			WAIT_FOR(i ? hear(REPLY)->round == i && in.code == (i == 2 ? ACCESS : OK) :
				     !!hear(ANSWER));
		}
		host_barrier();
		if (host == HOST_A && !i)
			VERB(ibv_dereg_mr(end->mr));
		if (host == HOST_A)
			CHECK_EQ(end_state(end), i == 2 ? IBV_QPS_ERR : IBV_QPS_RTS);
		host_barrier();
	}
}

/* A user in the kernel need not set the field, so it can hold anything */
TEST(unused_immediate_is_not_sent)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct end *end;

	become_liar();
	end = victim();
	if (host == HOST_B) {
		CHECK_EQ(hear(SEND)->immediate, 0);
		return;
	}

	sge = end_sge(end, 0, 8);
	wr = end_wr(end, IBV_WR_SEND, &sge, 0);
	wr.imm_data = 0x5ec4e7;
	end_post(end, &wr);
}

#define DREQ_SIZE	(40 + 256LL)

/* Asks A to end a connection that it does not have. Its connection manager answers each time. */
static void ask_to_disconnect(const struct end *end)
{
	const uint8_t mad[256] = { 1, 7, 2, 3, [17] = 0x15 };
	struct ibv_grh grh = { .hop_limit = 64, .sgid = verbs_gid, .dgid = end->peer.gid };

	draft(end, DATAGRAM, 0, DREQ_SIZE);
	out.to = 1;
	out.from = 1;
	out.key = 0x80010000;
	memcpy(out.payload, &grh, GRH);
	memcpy((char *)out.payload + GRH, mad, sizeof(mad));
	tell(out.size);
}

/* The core queues such answers without limit, and waits for them before a device can go */
TEST(unread_management_answers)
{
	unsigned int lots = 0, surplus = 0;
	struct end *end;

	become_liar();
	end = victim();
	if (host == HOST_A)
		shell("modprobe rdma_cm");
	host_barrier();

	/* B's window and A's queue are full after 250 answers */
	while (surplus < 4) {
		bool full = false;

		lots++;
		for (unsigned int i = 0; host == HOST_B && i < 100; i++)
			ask_to_disconnect(end);
		if (host == HOST_A) {
			WAIT_FOR(verbs_counter("received_bytes") >= lots * 100 * DREQ_SIZE);
			full = verbs_counter("sent_bytes") >= 250 * DREQ_SIZE;
		}
		surplus += host_exchange(full) || full;
	}

	if (host == HOST_A) {
		SYS(ibv_close_device(context));
		shell("rmmod thunderbolt_trunk_rdma && modprobe thunderbolt_trunk_rdma");
	}
}

/* Only the middle third of the memory is registered, and another user's is beside it */
static struct end *fenced_end(enum ibv_qp_type type)
{
	struct end *end = end_create(.type = type, .size = 3 * SLOT, .timeout = 1);
	struct ibv_mr *mr = ibv_reg_mr(pd, end->mem + SLOT, SLOT, ALL_ACCESS);

	CHECK(mr);
	VERB(ibv_dereg_mr(end->mr));
	end->mr = mr;
	end->mine.address += SLOT;
	end->mine.key = mr->rkey;
	memset(end->mem + SLOT, 0, SLOT);
	return end;
}

static void check_fence(struct end *end)
{
	uint8_t guard[16];

	guard_fill(guard, sizeof(guard));
	guard_check(end->mem, SLOT);
	guard_check(end->mem + 2 * SLOT, SLOT);
	CHECK(!memmem(end->mem + SLOT, SLOT, guard, sizeof(guard)));
}

static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

static void post_some(struct end *end)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	for (unsigned int i = 0; i < 4; i++) {
		enum ibv_wr_opcode opcode = PICK_FROM(opcodes);
		struct ibv_sge sge = end_sge(end, 0, opcode == opcodes[3] ? 8 : pick(0, SLOT));
		struct ibv_send_wr *bad, wr = end_wr(end, opcode, &sge, 0);
		struct ibv_recv_wr *bad_recv, recv = { .sg_list = &sge, .num_sge = 1 };

		/* The queues may be full, or may seem so */
		ibv_post_send(end->qp, &wr, &bad);
		ibv_post_recv(end->qp, &recv, &bad_recv);
	}
}

static void random_packet(const struct end *end, enum ibv_qp_type type, unsigned int *number)
{
	size_t size = one_in(3) ? 16 : pick(0, one_in(4) ? 2 * SLOT : 100);
	uint8_t guard[16];

	draft(end, pick(HELLO, DATAGRAM), *number, size);
	out.flags = pick(0, 7) | (type == IBV_QPT_UC ? 8 : 0);
	out.code = one_in(2) ? 0 : pick(0, 7);
	if (out.opcode == ANSWER || out.opcode == REPLY)
		out.number = end->peer.psn + pick(0, 4);
	if (out.opcode == COMPARE_SWAP || out.opcode == FETCH_ADD)
		out.total = 8;
	if (out.opcode == DATAGRAM) {
		out.key = QKEY;
		memcpy(&out.payload[3], &end->peer.gid, sizeof(end->peer.gid));
	}
	if (one_in(4))
		((uint32_t *)&out)[pick(0, HEADER / 4 - 1)] += pick_edge();
	tell(one_in(20) ? pick(1, HEADER) - HEADER : size);

	guard_fill(guard, sizeof(guard));
	for (ssize_t got; (got = read(packets, &in, sizeof(in))) > 0;) {
		CHECK(!memmem(&in, got, guard, sizeof(guard)));
		if (in.opcode == REPLY && in.code != ABSENT && in.from == end->peer.qpn)
			*number = in.number - end->mine.psn;
	}
}

static void packet_round(void)
{
	for (unsigned int i = 0; i < 12; i++) {
		enum ibv_qp_type type = types[pick_shared(0, ARRAY_SIZE(types) - 1)];
		struct end *end = meet(host == HOST_A ? fenced_end(type) : NULL);
		unsigned int number = 0;

		if (host == HOST_A)
			post_some(end);
		host_barrier();
		for (unsigned int j = 0; host == HOST_B && j < 40; j++)
			random_packet(end, type, &number);
		host_barrier();
		if (host == HOST_A) {
			check_fence(end);
			end_destroy(end);
		}
	}
}

TEST(packets, .seconds = FUZZ_SECONDS)
{
	become_liar();
	fuzz(packet_round, 1);
}

/* Changes a word among the counts and the first entries of one of the process's queues */
static void scribble(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	unsigned int count = 0;
	uint32_t *rings[32], *word;
	char line[256];

	CHECK(maps);
	while (count < ARRAY_SIZE(rings) && fgets(line, sizeof(line), maps)) {
		if (strstr(line, "/dev/infiniband/"))
			rings[count++] = (void *)strtoul(line, NULL, 16);
	}
	fclose(maps);

	for (unsigned int i = 0; i < 8; i++) {
		word = rings[pick(0, count - 1)] + (one_in(6) ? 16 * pick(0, 2) :
				48 + 80 * pick(0, 7) + pick(0, 20));
		*word = one_in(2) ? *word + pick(0, 8) - 4 : pick_edge();
	}
}

static void scribble_round(void)
{
	for (unsigned int i = 0; i < 12; i++) {
		struct end *end = fenced_end(types[pick_shared(0, ARRAY_SIZE(types) - 1)]);
		struct ibv_wc wc[16];

		end_connect(end);
		for (unsigned int j = 0; j < 4; j++) {
			scribble();
			post_some(end);
			ibv_poll_cq(end->sends, ARRAY_SIZE(wc), wc);
		}
		if (one_in(2))
			end_move(end, one_in(2) ? IBV_QPS_ERR : IBV_QPS_RESET);
		host_barrier();
		check_fence(end);
		end_destroy(end);
	}
}

/* Another process has checked traffic all the while */
TEST(queues, .seconds = FUZZ_SECONDS)
{
	struct end *bystander;
	struct flow *flow;
	FILE *maps;
	char line[256];

	verbs_setup();
	bystander = end_pair(.size = FLOW_MEMORY);
	flow = verbs_flow_start(bystander);

	/* Its queues are out of this process's reach from now on */
	maps = fopen("/proc/self/maps", "re");
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		unsigned long start = strtoul(line, &rest, 16);

		if (strstr(line, "/dev/infiniband/"))
			SYS(munmap((void *)start, strtoul(rest + 1, NULL, 16) - start));
	}
	fclose(maps);

	verbs_open();
	fuzz(scribble_round, 1);
	flow_wait(flow);
	flow_stop(flow);
}
