// SPDX-License-Identifier: GPL-2.0-only
/*
 * RDMA over a shared USB4STREAM trunk: the verbs of queue pairs
 */

#include <linux/delay.h>
#include <linux/sched/signal.h>
#include <rdma/ib_mad.h>

#include "path.h"
#include "timeouts.h"

/* The numbers below belong to management, and the last one to multicast */
#define TBV_QP_NUMBERS	XA_LIMIT(2, IB_QPN_MASK - 1)

static void tbv_qp_free(struct tbv_qp *qp, bool user)
{
	tbv_sq_destroy(&qp->req);
	tbv_queue_destroy(&qp->rq.queue);
	tbv_uncharge(qp->ibqp.device, TBV_QPS, user);
}

/* A number is not used again soon, so that no packet for an old queue pair finds a new one */
static int tbv_qp_publish(struct tbv_qp *qp)
{
	struct tbv_dev *dev = qp->dev;
	int ret;

	if (qp->ibqp.qp_type == IB_QPT_GSI) {
		qp->ibqp.qp_num = 1;
		return xa_insert(&dev->qps, 1, qp, GFP_KERNEL);
	}

	ret = xa_alloc_cyclic(&dev->qps, &qp->ibqp.qp_num, qp, TBV_QP_NUMBERS, &dev->next_qp,
			      GFP_KERNEL_ACCOUNT);
	return min(ret, 0);
}

static int tbv_qp_make_queues(struct tbv_qp *qp, struct ib_qp_cap *cap, struct ib_udata *udata)
{
	struct tbtrunk_rdma_create_qp_resp resp = {};
	int ret = tbv_sq_init(&qp->req, cap, udata, &resp.send);

	if (!ret && !qp->ibqp.srq)
		ret = tbv_rq_init(&qp->rq, cap->max_recv_wr, cap->max_recv_sge, udata, &resp.recv);
	if (ret)
		return ret;

	cap->max_recv_wr = qp->rq.queue.entries;
	cap->max_recv_sge = qp->rq.queue.max_sge;
	qp->attr.cap = *cap;
	return udata ? ib_respond_udata(udata, resp) : 0;
}

int tbv_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	struct tbv_qp *qp = to_tbv_qp(ibqp);
	int ret = ib_is_udata_in_empty(udata);
	enum tbv_way way;

	if (ret)
		return ret;
	if (init->create_flags || init->rwq_ind_tbl ||
	    (!tbv_qp_connected(qp) && init->qp_type != IB_QPT_UD && init->qp_type != IB_QPT_GSI))
		return -EOPNOTSUPP;
	if (!init->send_cq || !init->recv_cq)
		return -EINVAL;
	if (!tbv_charge(ibqp->device, TBV_QPS, udata))
		return -ENOMEM;

	qp->dev = to_tbv_dev(ibqp->device);
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
	for (way = 0; way < TBV_NR_WAYS; way++)
		INIT_LIST_HEAD(&qp->turns[way]);
	hrtimer_setup(&qp->timer, tbv_qp_timer, CLOCK_MONOTONIC, HRTIMER_MODE_ABS_SOFT);

	ret = tbv_qp_make_queues(qp, &init->cap, udata) ?: tbv_qp_publish(qp);
	if (ret)
		tbv_qp_free(qp, udata);
	return ret;
}

/* From now on, nothing that is written to the memory of its requests and answers is sent */
static void tbv_qp_recall(struct tbv_qp *qp)
{
	if (READ_ONCE(qp->req.lent))
		tbv_recall(qp->dev, &qp->req.lease);
	if (READ_ONCE(qp->resp.lent))
		tbv_recall(qp->dev, &qp->resp.lease);
}

/* For a process that has not asked for the end of its queue pair, and may be polling */
static void tbv_qp_abort(struct tbv_qp *qp)
{
	unsigned int i;

	scoped_guard(spinlock_bh, &qp->dev->lock)
		tbv_qp_error(qp);
	tbv_qp_recall(qp);

	for (i = 0; i <= TBV_MAX_WR / TBV_FLUSH_BATCH; i++) {
		guard(spinlock_bh)(&qp->dev->lock);
		qp->req.lent = false;
		qp->resp.lent = false;
		if (tbv_qp_flush(qp))
			break;
	}
}

int tbv_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct tbv_qp *qp = to_tbv_qp(ibqp);
	bool user = qp->req.queue.mapping;
	struct tbv_dev *dev = qp->dev;

	if (user && READ_ONCE(dev->leaving))
		tbv_qp_abort(qp);

	xa_erase(&dev->qps, ibqp->qp_num);
	scoped_guard(spinlock_bh, &dev->lock) {
		tbv_take_kicks(dev);
		tbv_qp_reset(qp);
		if (!ibqp->srq)
			tbv_queue_listen(&qp->rq.queue, TBTRUNK_RDMA_NOTIFY_ALL);
		tbv_transmit(dev);
	}
	hrtimer_cancel(&qp->timer);
	tbv_qp_recall(qp);
	tbv_qp_free(qp, user);
	return 0;
}

static int tbv_qp_check(const struct tbv_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	enum ib_qp_state from = qp->attr.qp_state, to = mask & IB_QP_STATE ? attr->qp_state : from;

	if (mask & ~IB_QP_ATTR_STANDARD_BITS || mask & IB_QP_ALT_PATH || to == IB_QPS_SQD)
		return -EOPNOTSUPP;

	if (!ib_modify_qp_is_ok(from, to, qp->ibqp.qp_type, mask) ||
	    (mask & IB_QP_CUR_STATE && attr->cur_qp_state != from) ||
	    (mask & IB_QP_PKEY_INDEX && attr->pkey_index) ||
	    (mask & IB_QP_PATH_MTU && ib_mtu_enum_to_int(attr->path_mtu) < 0) ||
	    (mask & IB_QP_DEST_QPN && attr->dest_qp_num > IB_QPN_MASK) ||
	    (mask & IB_QP_TIMEOUT && attr->timeout > 31) ||
	    (mask & IB_QP_MIN_RNR_TIMER && attr->min_rnr_timer > 31) ||
	    (mask & IB_QP_RETRY_CNT && attr->retry_cnt > 7) ||
	    (mask & IB_QP_RNR_RETRY && attr->rnr_retry > 7) ||
	    (mask & IB_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > TBV_MAX_ANSWERS) ||
	    (mask & IB_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > TBV_MAX_ANSWERS))
		return -EINVAL;
	return 0;
}

static void tbv_qp_set(struct tbv_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	if (mask & IB_QP_ACCESS_FLAGS)
		qp->attr.qp_access_flags = attr->qp_access_flags;
	if (mask & IB_QP_PORT)
		qp->attr.port_num = attr->port_num;
	if (mask & IB_QP_QKEY)
		qp->attr.qkey = attr->qkey;
	if (mask & IB_QP_PATH_MTU)
		qp->attr.path_mtu = attr->path_mtu;
	if (mask & IB_QP_TIMEOUT)
		qp->attr.timeout = attr->timeout;
	if (mask & IB_QP_RETRY_CNT)
		qp->attr.retry_cnt = attr->retry_cnt;
	if (mask & IB_QP_RNR_RETRY)
		qp->attr.rnr_retry = attr->rnr_retry;
	if (mask & IB_QP_MIN_RNR_TIMER)
		qp->attr.min_rnr_timer = attr->min_rnr_timer;
	if (mask & IB_QP_MAX_QP_RD_ATOMIC)
		qp->attr.max_rd_atomic = attr->max_rd_atomic;
	if (mask & IB_QP_MAX_DEST_RD_ATOMIC)
		qp->attr.max_dest_rd_atomic = attr->max_dest_rd_atomic;
	if (mask & IB_QP_DEST_QPN)
		qp->attr.dest_qp_num = attr->dest_qp_num;

	if (mask & IB_QP_AV) {
		qp->attr.ah_attr = attr->ah_attr;
		qp->attr.ah_attr.grh.sgid_attr = NULL;
		qp->local = tbv_gid_is_local(qp->ibqp.device, &attr->ah_attr.grh.dgid);
	}
	if (mask & IB_QP_RQ_PSN)
		qp->resp.number = attr->rq_psn;
	if (mask & IB_QP_SQ_PSN) {
		qp->req.number = attr->sq_psn;
		qp->req.sent = attr->sq_psn;
		qp->req.acked = attr->sq_psn;
	}
}

/*
 * Sends restart only once those behind the failed one are flushed, which may take many
 * turns. Beyond a full queue of them, the rest were posted meanwhile and may be sent.
 */
static bool tbv_qp_drained(struct tbv_qp *qp, u32 *flushed)
{
	u32 done = qp->req.done;

	if (tbv_qp_flush(qp))
		return true;

	*flushed += qp->req.done - done;
	return *flushed >= TBV_MAX_WR && qp->req.done == qp->req.fetched;
}

static bool tbv_asks_for(const struct ib_qp_attr *attr, int mask, enum ib_qp_state state)
{
	return mask & IB_QP_STATE && attr->qp_state == state;
}

/* Returns -EAGAIN if a flush needs another turn first */
static int tbv_qp_change(struct tbv_qp *qp, const struct ib_qp_attr *attr, int mask, u32 *flushed)
{
	int ret;

	guard(spinlock_bh)(&qp->dev->lock);
	ret = tbv_qp_check(qp, attr, mask);
	if (ret)
		return ret;
	if (qp->attr.qp_state == IB_QPS_SQE && tbv_asks_for(attr, mask, IB_QPS_RTS) &&
	    !tbv_qp_drained(qp, flushed))
		return -EAGAIN;

	tbv_qp_set(qp, attr, mask);
	if (tbv_asks_for(attr, mask, IB_QPS_RESET))
		tbv_qp_reset(qp);
	else if (tbv_asks_for(attr, mask, IB_QPS_ERR))
		tbv_qp_error(qp);
	else if (mask & IB_QP_STATE)
		WRITE_ONCE(qp->attr.qp_state, attr->qp_state);
	tbv_qp_review(qp);
	tbv_transmit(qp->dev);
	return 0;
}

int tbv_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	struct tbv_qp *qp = to_tbv_qp(ibqp);
	int ret = ib_is_udata_in_empty(udata);
	u32 flushed = 0;

	if (ret)
		return ret;

	while ((ret = tbv_qp_change(qp, attr, mask, &flushed)) == -EAGAIN) {
		if (fatal_signal_pending(current))
			return -EINTR;
		/* Only the flush may recall, as another thread can have restarted the sends */
		if (READ_ONCE(qp->req.lent))
			fsleep(TBV_RETRY_US);
		else
			cond_resched();
	}
	if (ret)
		return ret;

	if (tbv_asks_for(attr, mask, IB_QPS_RESET) || tbv_asks_for(attr, mask, IB_QPS_ERR))
		tbv_qp_recall(qp);
	return 0;
}

int tbv_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		 struct ib_qp_init_attr *init)
{
	struct tbv_qp *qp = to_tbv_qp(ibqp);

	guard(spinlock_bh)(&qp->dev->lock);
	*attr = qp->attr;
	attr->cur_qp_state = attr->qp_state;
	attr->rq_psn = qp->resp.number & GENMASK(23, 0);
	attr->sq_psn = qp->req.number & GENMASK(23, 0);

	*init = (struct ib_qp_init_attr) {
		.event_handler = ibqp->registered_event_handler,
		.qp_context = ibqp->qp_context,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = attr->cap,
		.sq_sig_type = qp->signal_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
		.qp_type = ibqp->qp_type,
		.port_num = TBV_PORT,
	};
	return 0;
}

/* User space writes to its queues itself, and comes here with no request to say so */
int tbv_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct tbv_qp *qp = to_tbv_qp(ibqp);
	int ret;

	if (!qp->req.queue.mapping) {
		ret = tbv_sq_post(qp, wr, bad);
		tbv_kick(qp);
		return ret;
	}

	*bad = wr;
	if (wr)
		return -EINVAL;

	guard(spinlock_bh)(&qp->dev->lock);
	tbv_qp_review(qp);
	tbv_transmit(qp->dev);
	return 0;
}

int tbv_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct tbv_qp *qp = to_tbv_qp(ibqp);
	bool notify;
	int ret;

	if (ibqp->srq || READ_ONCE(qp->attr.qp_state) == IB_QPS_RESET) {
		*bad = wr;
		return -EINVAL;
	}

	ret = tbv_rq_post(&qp->rq, wr, bad, &notify);
	if (notify)
		tbv_kick(qp);
	return ret;
}
