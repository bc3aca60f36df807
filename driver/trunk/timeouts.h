/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * USB4STREAM trunks: every time limit and interval, and its reason
 *
 * The only others are the trunk's reconnect_ms and stall_ms, and the deadlines
 * that a caller passes. A connection that has to stop is gone after
 * TBTRUNK_STOP_TIMEOUT and TBTRUNK_DRAIN_TIMEOUT at most, or 2.25 s. That bounds
 * how long unplugging, disabling and resetting wait. Closing pools adds
 * TBTRUNK_LINGER. Disabling a shared trunk waits up to TBTRUNK_OFFER_LIFE for a
 * peer that is still plugged in to empty its lanes.
 */

#ifndef TBTRUNK_TIMEOUTS_H
#define TBTRUNK_TIMEOUTS_H

#include <linux/jiffies.h>

/* Messages are repeated this often while something is going on, and otherwise */
#define TBTRUNK_TICK		(HZ / 10)
#define TBTRUNK_IDLE_TICK	HZ
/* A report that could not wait is repeated after this, and after four times as long */
#define TBTRUNK_REPEAT		msecs_to_jiffies(2)
/* Least time between reports that only bring counts. Ring 0 has no flow control. */
#define TBTRUNK_REPORT_GAP_US	20
/* A report on one cable can overtake that on another, but not by this long */
#define TBTRUNK_REPORT_LIFE	(2 * TBTRUNK_IDLE_TICK)

/* A running connection looks at its cables this often if no offer makes it */
#define TBTRUNK_REPLAN		(TBTRUNK_IDLE_TICK / 2)
/* An offer that is not repeated lapses, unless its cable is seen to work */
#define TBTRUNK_OFFER_LIFE	(8 * HZ)
/* Connections are held back this long for a cable that is about to match */
#define TBTRUNK_CABLE_GRACE	HZ
/* A cable takes no more rings for this long after an allocation has failed */
#define TBTRUNK_STARVED_RETRY	(10 * HZ)
/* The same after it has given up a pair, so that whoever asked can take it */
#define TBTRUNK_YIELD		(HZ / 2)

/* A frame that is this late counts as a stall, which is no fault */
#define TBTRUNK_STALL		msecs_to_jiffies(80)
/* This late, it is lost. An AMD controller can hold a frame back for 200 ms. */
#define TBTRUNK_RAIL_TIMEOUT	msecs_to_jiffies(350)
/* For a probe. End-to-end credits that were lost can take a second to repeat. */
#define TBTRUNK_GRANT_TIMEOUT	msecs_to_jiffies(1200)

/* A rail that has failed is tried after this, and after twice as long each time */
#define TBTRUNK_RETRY_MIN	HZ
#define TBTRUNK_RETRY_MAX	(600 * HZ)
/* The same while a session has no other rail */
#define TBTRUNK_URGENT_MIN	TBTRUNK_TICK
#define TBTRUNK_URGENT_MAX	(4 * HZ)
/* A rail that has had no fault for this long has a clean record again */
#define TBTRUNK_PROBATION	(60 * HZ)

/* Once the peer has stopped, its frames in flight are waited for this long */
#define TBTRUNK_DRAIN_TIMEOUT	msecs_to_jiffies(250)
/* How long to wait for the peer to stop too */
#define TBTRUNK_STOP_TIMEOUT	(2 * HZ)
/* A peer that has sent no report for this long is gone, unless stall_ms says later */
#define TBTRUNK_PEER_TIMEOUT	(5 * HZ)

/* The carrier looks at its lanes this often while it waits, and acknowledges this late */
#define TBTRUNK_CARRIER_TICK	msecs_to_jiffies(8)
/* A lane that has not moved for this long is probed, and then passed over if others have */
#define TBTRUNK_LANE_LATE	msecs_to_jiffies(24)
/* A lane whose TX ring keeps a user's memory this long has failed. See TBTRUNK_RECALL_TIME. */
#define TBTRUNK_BLOCK_LIFE	(2 * HZ)
/* Its lanes stay shallow for this long after a message that was in a hurry */
#define TBTRUNK_HURRY		(HZ / 10)
/* The carrier's channels are down once it has had no lane for this long */
#define TBTRUNK_LINK_GRACE	(HZ / 2)
/* While a cable still leads to the peer, they outlast the wait for a trial, and that trial */
#define TBTRUNK_LINK_REPAIR	(TBTRUNK_LINK_GRACE + TBTRUNK_URGENT_MAX + TBTRUNK_GRANT_TIMEOUT)
/* Rails stay lent this long after a session, so that a row of short ones costs one move */
#define TBTRUNK_LOAN		(3 * HZ)

/* How long closing waits for the peer if it cannot leave that to the background */
#define TBTRUNK_LINGER		HZ
/* close() gives up if each host waits for the other to read for this long */
#define TBTRUNK_DEADLOCK	(5 * HZ)
/* Interrupts stay off this long after a caller has polled, in case it returns */
#define TBTRUNK_POLL_GRACE	1

#endif
