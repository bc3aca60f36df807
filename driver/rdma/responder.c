// SPDX-License-Identifier: GPL-2.0-only
/*
 * RDMA over a shared USB4STREAM trunk: carrying out the other end's requests
 *
 * The other host is not trusted. All that a packet claims is checked, for each
 * packet, before any of its bytes are placed.
 */

#include "cq.h"
#include "path.h"
#include "timeouts.h"

/* Whether the responder has a receive, if need be by taking one */
bool tbv_take_recv(struct tbv_qp *qp)
{
	struct tbv_recv *recv = &qp->resp.recv;

	if (recv->pd)
		return true;
	return qp->ibqp.srq ? tbv_srq_take(qp->ibqp.srq, recv) :
			      tbv_rq_take(&qp->rq, qp->ibqp.pd, recv);
}

void tbv_complete_recv(struct tbv_qp *qp, struct ib_wc *wc, bool solicited)
{
	wc->wr_id = qp->resp.recv.wr_id;
	wc->qp = &qp->ibqp;
	wc->port_num = TBV_PORT;
	qp->resp.recv.pd = NULL;
	qp->overrun |= !tbv_cq_add(qp->ibqp.recv_cq, wc, solicited);
}

/* Returns false if there may be more. A producer that comes later finds that it has to tell. */
bool tbv_flush_recvs(struct tbv_qp *qp)
{
	struct ib_wc wc = { .status = IB_WC_WR_FLUSH_ERR, .opcode = IB_WC_RECV };
	unsigned int count;

	if (qp->ibqp.srq)
		return true;

	tbv_queue_listen(&qp->rq.queue, TBTRUNK_RDMA_NOTIFY_ALL);
	for (count = TBV_FLUSH_BATCH; count && tbv_take_recv(qp); count--)
		tbv_complete_recv(qp, &wc, false);
	return count;
}

/* A program may close as soon as it has its last message, which must still be acknowledged */
void tbv_responder_stop(struct tbv_qp *qp)
{
	struct tbv_responder *resp = &qp->resp;
	struct tbv_header header = tbv_qp_header(qp, TBV_REPLY, resp->number);

	if (resp->due && (qp->local || qp->dev->up))
		tbv_path_send_aside(tbv_qp_path(qp, TBV_EXPRESS), &header);
	resp->due = false;
	resp->code = TBV_OK;
	resp->unanswered = 0;
}

static enum tbv_code tbv_blame_recv(struct tbv_qp *qp, enum ib_wc_status status,
				    enum tbv_code code)
{
	qp->resp.failure = status;
	return code;
}

static enum tbv_code tbv_place_send(struct tbv_qp *qp, struct tbv_packet *packet)
{
	const struct tbv_responder *resp = &qp->resp;
	const struct tbv_recv *recv = &resp->recv;

	if (!tbv_take_recv(qp))
		return TBV_NOT_READY;
	if (recv->faulty)
		return tbv_blame_recv(qp, IB_WC_LOC_QP_OP_ERR, TBV_FAILED);
	if (resp->total > recv->length)
		return tbv_blame_recv(qp, IB_WC_LOC_LEN_ERR, TBV_INVALID);
	if (!tbv_scatter(recv->pd, recv->sge, resp->offset, &packet->payload, packet->size))
		return tbv_blame_recv(qp, IB_WC_LOC_PROT_ERR, TBV_FAILED);
	return TBV_OK;
}

static enum tbv_code tbv_place_write(struct tbv_qp *qp, struct tbv_packet *packet, bool last)
{
	const struct tbv_header *header = &packet->header;
	const struct tbv_responder *resp = &qp->resp;
	struct tbv_span span;

	/* A request of no length needs no key */
	if (!(qp->attr.qp_access_flags & IB_ACCESS_REMOTE_WRITE) && resp->total)
		return TBV_ACCESS;
	if (resp->total && !tbv_mr_find(qp->ibqp.pd, le32_to_cpu(header->key),
					le64_to_cpu(header->address), resp->total,
					IB_ACCESS_REMOTE_WRITE, &span))
		return TBV_ACCESS;
	if (last && header->flags & TBV_IMMEDIATE && !tbv_take_recv(qp))
		return TBV_NOT_READY;

	if (packet->size) {
		span.position += resp->offset;
		tbv_place(&span, &packet->payload, packet->size);
	}
	return TBV_OK;
}

static enum tbv_code tbv_end_message(struct tbv_qp *qp, const struct tbv_header *header)
{
	struct ib_wc wc = {
		.opcode = header->opcode == TBV_SEND ? IB_WC_RECV : IB_WC_RECV_RDMA_WITH_IMM,
		.byte_len = qp->resp.total,
		.src_qp = qp->attr.dest_qp_num,
	};

	if (header->flags & TBV_IMMEDIATE) {
		wc.wc_flags = IB_WC_WITH_IMM;
		wc.ex.imm_data = (__force __be32)header->immediate;
	} else if (header->opcode == TBV_WRITE) {
		return TBV_OK;
	} else if (header->flags & TBV_INVALIDATE && tbv_qp_reliable(qp)) {
		wc.wc_flags = IB_WC_WITH_INVALIDATE;
		wc.ex.invalidate_rkey = le32_to_cpu(header->immediate);
		if (!tbv_mr_invalidate(qp->ibqp.pd, wc.ex.invalidate_rkey, true))
			return tbv_blame_recv(qp, IB_WC_REM_ACCESS_ERR, TBV_ACCESS);
	}

	tbv_complete_recv(qp, &wc, header->flags & TBV_SOLICITED);
	return TBV_OK;
}

static void tbv_end_request(struct tbv_responder *resp)
{
	resp->number++;
	resp->offset = 0;
	resp->due = true;
}

/* @packet is the part of a SEND or a WRITE that comes next */
static enum tbv_code tbv_hear_part(struct tbv_qp *qp, struct tbv_packet *packet)
{
	const struct tbv_header *header = &packet->header;
	struct tbv_responder *resp = &qp->resp;
	u32 total = le32_to_cpu(header->total);
	enum tbv_code code;
	bool last;

	if (!resp->offset) {
		resp->opcode = header->opcode;
		resp->total = total;
	}
	if (header->opcode != resp->opcode || total != resp->total || total > TBV_MAX_MESSAGE ||
	    packet->size > total - resp->offset)
		return TBV_INVALID;

	last = packet->size == total - resp->offset;
	code = header->opcode == TBV_SEND ? tbv_place_send(qp, packet) :
					    tbv_place_write(qp, packet, last);
	if (!code && last)
		code = tbv_end_message(qp, header);
	if (code)
		return code;

	resp->offset += packet->size;
	if (last)
		tbv_end_request(resp);
	return TBV_OK;
}

/* Nothing more is carried out until the requester has gone back, if it ever may */
void tbv_refuse(struct tbv_qp *qp, enum tbv_code code)
{
	struct tbv_responder *resp = &qp->resp;

	resp->code = code;
	resp->refused = jiffies;
	resp->deaf = true;
	resp->due = true;
	qp->dev->counters[TBV_NOT_READY_REPLIES] += code == TBV_NOT_READY;
	qp->dev->counters[TBV_REFUSED_REQUESTS] += code >= TBV_INVALID;
}

static enum tbv_code tbv_hear_next(struct tbv_qp *qp, struct tbv_packet *packet)
{
	const struct tbv_header *header = &packet->header;
	struct tbv_responder *resp = &qp->resp;
	enum tbv_code code;

	if (le32_to_cpu(header->number) != resp->number || !tbv_packet_whole(packet) ||
	    le32_to_cpu(header->offset) != resp->offset)
		return TBV_SEQUENCE;
	if (!tbv_opcode_asks(header->opcode))
		return tbv_hear_part(qp, packet);
	if (resp->offset || !tbv_qp_reliable(qp))
		return TBV_INVALID;

	code = tbv_answer_add(qp, packet);
	if (!code)
		tbv_end_request(resp);
	return code;
}

static void tbv_hear_reliable(struct tbv_qp *qp, struct tbv_packet *packet)
{
	const struct tbv_header *header = &packet->header;
	struct tbv_responder *resp = &qp->resp;
	u32 round = le32_to_cpu(header->round);
	enum tbv_code code;

	if (resp->code >= TBV_INVALID || tbv_precedes(round, resp->round))
		return;
	if (round != resp->round) {
		resp->round = round;
		resp->deaf = false;
		resp->code = TBV_OK;
	}

	resp->due |= header->flags & TBV_PROBE;
	if (tbv_precedes(le32_to_cpu(header->number), resp->number)) {
		tbv_answer_again(qp, header);
		resp->due = true;
	} else if (!resp->deaf) {
		code = tbv_hear_next(qp, packet);
		if (code)
			tbv_refuse(qp, code);
	}
}

/*
 * A message that cannot be placed is dropped. It is acknowledged too, which frees its memory.
 * Unlike on InfiniBand, refused access ends the queue pair, so that keys cannot be guessed.
 */
static void tbv_hear_unreliable(struct tbv_qp *qp, struct tbv_packet *packet)
{
	const struct tbv_header *header = &packet->header;
	u32 number = le32_to_cpu(header->number), offset = le32_to_cpu(header->offset);
	struct tbv_responder *resp = &qp->resp;
	enum tbv_code code;

	if (!offset) {
		resp->number = number;
		resp->offset = 0;
		resp->deaf = false;
	}
	code = resp->deaf ? TBV_SEQUENCE : tbv_hear_next(qp, packet);
	if (!code)
		return;

	resp->deaf = true;
	if (resp->failure || code == TBV_ACCESS) {
		qp->dev->counters[TBV_REFUSED_REQUESTS]++;
		tbv_qp_error(qp);
		if (!resp->failure)
			tbv_qp_event(qp, IB_EVENT_QP_ACCESS_ERR);
		tbv_reply_absent(packet);
	} else if (offset + le32_to_cpu(header->size) == le32_to_cpu(header->total)) {
		qp->dev->counters[TBV_DROPPED_MESSAGES]++;
		resp->number = number;
		tbv_end_request(resp);
	}
}

void tbv_hear_request(struct tbv_qp *qp, struct tbv_packet *packet)
{
	/* Data can overtake the connection manager's last message */
	if (qp->attr.qp_state == IB_QPS_RTR && !qp->resp.established)
		tbv_qp_event(qp, IB_EVENT_COMM_EST);
	if (!qp->resp.established)
		qp->resp.round = le32_to_cpu(packet->header.round);
	qp->resp.established = true;

	if (tbv_qp_reliable(qp))
		tbv_hear_reliable(qp, packet);
	else
		tbv_hear_unreliable(qp, packet);
}

static void tbv_send_reply(struct tbv_qp *qp, struct tbv_path *path)
{
	struct tbv_responder *resp = &qp->resp;
	struct tbv_header header = tbv_qp_header(qp, TBV_REPLY, resp->number);
	struct tbv_draft draft;

	if (tbv_draft_bytes(&draft, NULL, 0, 0)) {
		tbv_qp_starve(qp);
		return;
	}

	header.code = resp->code;
	header.delay = qp->attr.min_rnr_timer;
	header.round = cpu_to_le32(resp->round);
	header.offset = cpu_to_le32(resp->offset);
	tbv_path_send(path, &header, &draft);
	resp->due = false;
	resp->code = TBV_OK;
	if (header.code < TBV_INVALID)
		return;

	tbv_qp_error(qp);
	if (!resp->failure)
		tbv_qp_event(qp, header.code == TBV_ACCESS ? IB_EVENT_QP_ACCESS_ERR :
							     IB_EVENT_QP_REQ_ERR);
}

/* A refusal ends the queue pair, which recalls the answers to the requests before it */
static bool tbv_may_refuse(struct tbv_qp *qp, struct tbv_path *path)
{
	const struct tbv_responder *resp = &qp->resp;

	if (resp->unanswered)
		return false;
	if (!resp->lent || !path->channel || !tbtrunk_channel_owes(path->channel, &resp->lease) ||
	    time_after(jiffies, resp->refused + TBV_REFUSAL))
		return true;

	tbv_qp_starve(qp);
	return false;
}

/* Sends what is due on @path. A refusal follows the answers, on their path. */
void tbv_responder_send(struct tbv_qp *qp, struct tbv_path *path)
{
	const struct tbv_responder *resp = &qp->resp;
	bool bulk = path == tbv_qp_path(qp, TBV_BULK);

	if (resp->code >= TBV_INVALID ? bulk && tbv_may_refuse(qp, path) :
					resp->due && path == tbv_qp_path(qp, TBV_EXPRESS))
		tbv_send_reply(qp, path);
	if (resp->unanswered && bulk)
		tbv_answer_send(qp, path);
}
