/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * RDMA over a shared USB4STREAM trunk: the device, its limits and its locking
 */

#ifndef TBV_DEVICE_H
#define TBV_DEVICE_H

#include <linux/llist.h>
#include <linux/sizes.h>
#include <linux/thunderbolt_carrier.h>
#include <rdma/ib_verbs.h>
#include <rdma/tbtrunk-abi.h>
#include <rdma/uverbs_ioctl.h>

#define TBV_PORT		1
#define TBV_MAX_WR		16384
#define TBV_MAX_CQE		262144
#define TBV_MAX_SGE		16
#define TBV_MAX_INLINE		512
#define TBV_MAX_MESSAGE		SZ_1G
#define TBV_MTU			4096
/* READs and atomics that a queue pair can have under way */
#define TBV_MAX_ANSWERS		16
#define TBV_MAX_FAST_PAGES	4096

/* What user space can have only so many of. The kernel's own do not count. */
enum tbv_kind {
	TBV_PDS,
	TBV_MRS,
	TBV_CQS,
	TBV_SRQS,
	TBV_QPS,
	TBV_AHS,
	TBV_NR_KINDS
};

static inline unsigned int tbv_limit(enum tbv_kind kind)
{
	return kind == TBV_MRS || kind == TBV_AHS ? 65536 : kind == TBV_CQS ? 8192 : 4096;
}

enum tbv_counter {
	TBV_SENT_BYTES,
	TBV_COPIED_BYTES,
	TBV_RECEIVED_BYTES,
	TBV_NOT_READY_REPLIES,
	TBV_REWINDS,
	TBV_REFUSED_REQUESTS,
	TBV_DROPPED_MESSAGES,
	TBV_MALFORMED_PACKETS,
	TBV_NR_COUNTERS
};

/* Short packets have a channel of their own, so that they do not wait behind long ones */
enum tbv_way {
	TBV_EXPRESS,
	TBV_BULK,
	TBV_LOOP,
	TBV_NR_WAYS
};

/**
 * struct tbv_path - One way for packets
 * @dev: Its device
 * @channel: Its channel, unless it is the loop
 * @turns: Queue pairs that have something for it, in their turn
 * @moved: When it last took a packet, in jiffies
 * @queued: Bytes that have not left its queue. The carrier writes this and the rest.
 * @joined: Its channel is
 * @breaks: Times that it has stopped being so
 * @events: What the work has to look at
 */
struct tbv_path {
	struct tbv_dev *dev;
	struct tbtrunk_channel *channel;
	struct list_head turns;
	unsigned long moved;
	atomic_t queued;
	bool joined;
	u32 breaks;
	unsigned long events;
};

/**
 * struct tbv_dev - A device
 * @ibdev: What the core sees
 * @tdev: Its trunk
 * @used: How many of each &enum tbv_kind user space has
 * @ahs: Address handles by number, under their own lock
 * @next_ah: Where to look for a free number
 * @next_qp: The same for @qps
 * @kicked: Queue pairs that a user in the kernel has posted to
 * @work: Looks at those, receives, and sends
 * @leaving: The device is being removed
 * @lock: Protects the rest, and all that queue pairs and regions know of their traffic.
 *	  The carrier's lock and those of the queues come inside it. Posting and polling
 *	  in the kernel do not take it, so they work in any context and in any handler.
 * @qps: Queue pairs by number. One that is found can be used until @lock is dropped.
 * @mrs: The same for memory regions, by their key without its lowest byte
 * @paths: The paths
 * @loop: Packets for this host itself
 * @id: Tells this device from an earlier one
 * @peer_id: The latest that the other host has told of, or %0
 * @greeted: That host has been sent @id since the channel was last joined
 * @heard: It has sent @peer_id since then
 * @up: Those two hold, and both channels are joined
 * @unpushed: The carrier is waiting for more packets
 * @counters: Indexed by &enum tbv_counter
 */
struct tbv_dev {
	struct ib_device ibdev;
	struct tbtrunk_device *tdev;
	atomic_t used[TBV_NR_KINDS];
	struct xarray ahs;
	u32 next_ah;
	u32 next_qp;
	struct llist_head kicked;
	struct work_struct work;
	bool leaving;

	spinlock_t lock; /* See above */
	struct xarray qps;
	struct xarray mrs;
	struct tbv_path paths[TBV_NR_WAYS];
	struct sk_buff_head loop;
	u64 id;
	u64 peer_id;
	bool greeted;
	bool heard;
	bool up;
	bool unpushed;
	u64 counters[TBV_NR_COUNTERS];
};

static inline struct tbv_dev *to_tbv_dev(struct ib_device *ibdev)
{
	return container_of(ibdev, struct tbv_dev, ibdev);
}

/* Counts an object if it is for a @user. Returns false at the limit. */
static inline bool tbv_charge(struct ib_device *ibdev, enum tbv_kind kind, bool user)
{
	return !user || atomic_add_unless(&to_tbv_dev(ibdev)->used[kind], 1, tbv_limit(kind));
}

static inline void tbv_uncharge(struct ib_device *ibdev, enum tbv_kind kind, bool user)
{
	if (user)
		atomic_dec(&to_tbv_dev(ibdev)->used[kind]);
}

#endif
