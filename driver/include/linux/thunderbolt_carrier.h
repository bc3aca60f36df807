/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Shared USB4STREAM trunks: reliable channels to another host
 *
 * A shared trunk has a carrier, which moves the messages of any number of
 * channels over all its rails. See Documentation/driver-api/thunderbolt-carrier.rst.
 */

#ifndef _LINUX_THUNDERBOLT_CARRIER_H
#define _LINUX_THUNDERBOLT_CARRIER_H

#include <linux/auxiliary_bus.h>
#include <linux/mm.h>
#include <linux/skbuff.h>
#include <linux/uuid.h>

struct napi_struct;
struct net_device;
struct tbtrunk_carrier;
struct tbtrunk_channel;

/* Messages are cut into pieces of this size */
#define TBTRUNK_PIECE_SIZE	4072
#define TBTRUNK_MAX_PIECES	17
#define TBTRUNK_MAX_MESSAGE	(TBTRUNK_MAX_PIECES * TBTRUNK_PIECE_SIZE)

/* The body of a message lies in this many blocks of a region at most */
#define TBTRUNK_BLOCK_SIZE	4096
#define TBTRUNK_MAX_BLOCKS	(TBTRUNK_MAX_PIECES - 1)
#define TBTRUNK_MAX_REGION	(BITS_PER_LONG == 32 ? BIT_ULL(30) : BIT_ULL(36))

/* The longest that a ring can keep a block, whatever the other host does */
#define TBTRUNK_RECALL_TIME	(10 * HZ)

/* The limits of a channel's window, in pieces */
#define TBTRUNK_WINDOW_MIN	32
#define TBTRUNK_WINDOW_MAX	4096

/* Another message follows at once, so sending can wait for that */
#define TBTRUNK_SEND_MORE	BIT(0)
/* Short messages are about. For a while no rail holds over 64 KiB, at a cost in interrupts. */
#define TBTRUNK_SEND_HURRY	BIT(1)

/* A channel is joined to the one that has the same port on the other host */
#define TBTRUNK_PORT_NET	1
#define TBTRUNK_PORT_RDMA	2
#define TBTRUNK_PORT_RDMA_BULK	3

/* The name that the network driver matches */
#define TBTRUNK_NET_DEVICE	"thunderbolt_stream.net"
/* The device that it adds in turn. The platform data is the &struct tbtrunk_device. */
#define TBTRUNK_RDMA_DEVICE	"thunderbolt_trunk_net.rdma"

/**
 * struct tbtrunk_device - What a driver of a shared trunk binds to
 * @adev: The device. It lasts as long as the trunk is shared, cables or not.
 * @carrier: The trunk's carrier
 * @name: The trunk's name
 * @host: Names this host, and survives reboots
 * @netdev: The interface. Its driver writes this, with the device's lock held.
 * @ibdev: Where the RDMA device has its name. Its driver writes this, with the RTNL held.
 */
struct tbtrunk_device {
	struct auxiliary_device adev;
	struct tbtrunk_carrier *carrier;
	const char *name;
	uuid_t host;
	struct net_device *netdev;
	const char *ibdev;
};

/**
 * struct tbtrunk_region - A user's memory, which is pinned and can be sent without a copy
 * @pages: Its pages, or %NULL
 * @vaddr: Otherwise, where they are mapped
 * @start: The position of the user's first byte. Positions count from the first page.
 */
struct tbtrunk_region {
	struct page **pages;
	void *vaddr;
	unsigned int start;
};

/* The address is good as far as the end of its page */
static inline void *tbtrunk_region_address(const struct tbtrunk_region *region, u64 position)
{
	if (!region->pages)
		return region->vaddr + position;
	return page_address(region->pages[position >> PAGE_SHIFT]) + offset_in_page(position);
}

/**
 * struct tbtrunk_lease - Says which of its user's bodies may still be read
 * @first: Those with an earlier serial number may not. The numbers wrap.
 */
struct tbtrunk_lease {
	u32 first;
};

/**
 * struct tbtrunk_body - The end of a message, which the controllers read in place
 * @region: Holds it
 * @lease: Must last until it has been recalled
 * @position: Where it starts in @region
 * @length: Its size
 * @serial: Its number under @lease
 *
 * The bytes are read each time that they are sent. If the lease has run out by then,
 * or it or the region has been recalled, the message arrives without some of them.
 */
struct tbtrunk_body {
	struct tbtrunk_region *region;
	const struct tbtrunk_lease *lease;
	u64 position;
	u32 length;
	u32 serial;
};

/**
 * struct tbtrunk_channel_ops - What the user of a channel is told
 * @readable: A message can be taken
 * @sent: A message of that many bytes has left the queue
 * @link: The channel has been joined to the other host's, or no longer is. In
 *	  that case all messages that had not been taken are gone.
 *
 * These are called with a spinlock held and must not call the carrier.
 */
struct tbtrunk_channel_ops {
	void (*readable)(void *data);
	void (*sent)(void *data, unsigned int bytes);
	void (*link)(void *data, bool up);
};

/*
 * How often the channel's link had gone down when @skb was taken. A user that counts this
 * itself can tell that a message belongs to a link that has gone since.
 */
static inline u32 tbtrunk_message_breaks(const struct sk_buff *skb)
{
	return *(const u32 *)skb->cb;
}

/**
 * struct tbtrunk_carrier_stats - What a carrier has done for all its channels
 * @tx_frames: Frames sent
 * @rx_frames: Good frames received
 * @resent: Pieces and credits that were sent again
 * @duplicates: Pieces that arrived again
 * @missed: Frames that did not arrive, or arrived damaged
 * @malformed: Frames that broke the protocol
 * @stalls: Times that a rail was passed over because its frames were overdue
 * @unmapped: Blocks of bodies that were copied, for want of a mapping
 * @rails: Rails that it has now
 */
struct tbtrunk_carrier_stats {
	u64 tx_frames;
	u64 rx_frames;
	u64 resent;
	u64 duplicates;
	u64 missed;
	u64 malformed;
	u64 stalls;
	u64 unmapped;
	u64 rails;
};

struct tbtrunk_channel *tbtrunk_channel_open(struct tbtrunk_carrier *carrier, u32 port,
					     unsigned int window,
					     const struct tbtrunk_channel_ops *ops, void *data);
void tbtrunk_channel_close(struct tbtrunk_channel *channel);
int tbtrunk_channel_send(struct tbtrunk_channel *channel, struct sk_buff *skb,
			 const struct tbtrunk_body *body, unsigned int flags);
bool tbtrunk_channel_owes(struct tbtrunk_channel *channel, const void *what);
struct sk_buff *tbtrunk_channel_recv(struct tbtrunk_channel *channel, struct napi_struct *napi);

struct tbtrunk_region *tbtrunk_region_pin(struct tbtrunk_carrier *carrier, u64 address, u64 length,
					  bool writable);
struct tbtrunk_region *tbtrunk_region_import(struct tbtrunk_carrier *carrier, struct device *dev,
					     int fd, u64 offset, u64 length, bool writable);
void tbtrunk_region_release(struct tbtrunk_region *region);

void tbtrunk_carrier_push(struct tbtrunk_carrier *carrier);
void tbtrunk_carrier_poll(struct tbtrunk_carrier *carrier);
bool tbtrunk_carrier_recall(struct tbtrunk_carrier *carrier, const void *what);
void tbtrunk_carrier_stats(struct tbtrunk_carrier *carrier, struct tbtrunk_carrier_stats *stats);

#endif
