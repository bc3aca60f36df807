/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * USB4STREAM trunks: the cables of a trunk, its peer and its rails
 *
 * This layer knows nothing of connections or sessions. The trunk's lock is held
 * for all of it, and only peer.c and cable.c write these structures.
 */

#ifndef TBTRUNK_CABLE_H
#define TBTRUNK_CABLE_H

#include <linux/random.h>

#include "config.h"
#include "plan.h"
#include "rail.h"

/* In the order in which one hides another */
enum tbtrunk_reason {
	TBTRUNK_REASON_NONE,
	TBTRUNK_REASON_NO_PEER,
	TBTRUNK_REASON_UNSUPPORTED,
	TBTRUNK_REASON_NO_TRUNK,
	TBTRUNK_REASON_UNPLUGGED,
	TBTRUNK_REASON_PEER_OLDER,
	TBTRUNK_REASON_PEER_NEWER,
	TBTRUNK_REASON_LOOPBACK,
	TBTRUNK_REASON_AMBIGUOUS,
	TBTRUNK_REASON_REFUSED,
	TBTRUNK_REASON_PEER_SHARED,
	TBTRUNK_REASON_PEER_NOT_SHARED,
	TBTRUNK_REASON_NO_RINGS,
	TBTRUNK_REASON_PEER_NO_RINGS,
	TBTRUNK_REASON_NO_HOPIDS,
	TBTRUNK_REASON_NEGOTIATING,
};

/**
 * struct tbtrunk_mail - The latest message of one kind
 * @valid: There is one
 * @heard: When it came, in jiffies
 * @msg: The message, which has passed tbtrunk_msg_valid()
 */
struct tbtrunk_mail {
	bool valid;
	unsigned long heard;
	struct tbtrunk_msg msg;
};

/**
 * struct tbtrunk_cable - A link of this host, as one trunk sees it
 * @svc: The link's stream service, or %NULL
 * @node: In the list of attached cables while it has @svc
 * @leaving: The trunk must let go of @svc
 * @deadline: Until when the peer may then take to empty the lanes
 * @since: When it was attached, or the peer was chosen if that is later
 * @host: Host ID in the properties of the far end, or %0 if it has none
 * @version: If not, the version of the protocol that it has instead, or %0
 * @wanted: The far end passes the peer filter
 * @trusted: It may carry the session that the cables are bound for
 * @remote: The offer from the far end
 * @matched: It joins this trunk and its peer, so it can have rails
 * @draft: The offer to it that is being worked out
 * @local: The last offer to it
 * @sent: When that was sent
 * @plan: How many rails it should have
 * @starved: It takes no more rings for now
 * @starved_until: When it may again
 * @nr_rails: Entries in @rails
 * @rails: Its rails
 */
struct tbtrunk_cable {
	struct tb_service *svc;
	struct list_head node;
	bool leaving;
	unsigned long deadline;
	unsigned long since;
	u32 host;
	unsigned int version;
	bool wanted;
	bool trusted;
	struct tbtrunk_mail remote;
	bool matched;

	struct tbtrunk_offer draft;
	struct tbtrunk_msg local;
	unsigned long sent;
	struct tbtrunk_plan plan;
	bool starved;
	unsigned long starved_until;
	unsigned int nr_rails;
	struct tbtrunk_rail *rails[TBTRUNK_MAX_RAILS];
};

/**
 * struct tbtrunk_bond - A peer, and the secret of one end of a session with it
 * @peer_id: ID of the peer's trunk, or %0 if there is no such session
 * @secret: The secret
 */
struct tbtrunk_bond {
	u32 peer_id;
	siphash_key_t secret;
};

/* Who keeps the cables bound to their peer */
#define TBTRUNK_HOLDER_SESSION	BIT(0)
#define TBTRUNK_HOLDER_CARRIER	BIT(1)

/**
 * struct tbtrunk_share - What only a shared trunk has. share.c writes most of it.
 * @carrier: Its carrier, or %NULL. This is fixed while the trunk is enabled.
 * @secret: What the probes hold, those of sessions too. Each peer gets a new one.
 * @borrow: This host asks for rails for a session
 * @needed: When it last had one
 * @waiting: No lane has carried since @alive, and the carrier is still bound
 * @alive: In jiffies
 * @vacate: A controller that can be reset only once all lanes have left it
 */
struct tbtrunk_share {
	struct tbtrunk_carrier *carrier;
	siphash_key_t secret;
	bool borrow;
	unsigned long needed;
	bool waiting;
	unsigned long alive;
	const struct tb *vacate;
};

/**
 * struct tbtrunk_cables - All cables of a trunk
 * @config: The trunk's settings
 * @notify: Asks for tbtrunk_cables_update(), from an interrupt. Returns %false.
 * @data: Passed to @notify
 * @host: Random ID of this host
 * @id: Random ID of the trunk. This and the next two are read without the lock.
 * @peer_id: ID of the chosen peer, or %0
 * @peer_links: Mask of the links on which that takes and sends reports
 * @reason: Why the rails are not ready
 * @share: Its carrier
 * @holders: ``TBTRUNK_HOLDER_*``
 * @bond: What a new cable must prove while there are any of those
 * @routers: The far ends of the cables that have led to the latest peer
 * @replaced: One of those now offers another trunk, so the session's peer is gone
 * @learned: What this host can prove to the peer of its latest connection
 * @cable: One for each link that this host can have
 * @attached: Those that are in use
 * @stale: They need another look at once
 * @planned: When they last had one
 * @surplus: Both hosts want to give up a rail that is carrying data
 * @hung: A rail can recover only if all that carry data stop for a moment
 * @nr_rails: Entries in @rails
 * @rails: The rails of all cables, by ID
 */
struct tbtrunk_cables {
	const struct tbtrunk_config *config;
	bool (*notify)(void *data);
	void *data;
	u32 host;
	u32 id;
	u32 peer_id;
	unsigned long peer_links;
	enum tbtrunk_reason reason;
	struct tbtrunk_share share;
	unsigned int holders;
	struct tbtrunk_bond bond;
	uuid_t routers[TBTRUNK_MAX_LINKS];
	bool replaced;
	struct tbtrunk_bond learned;
	struct tbtrunk_cable cable[TBTRUNK_MAX_LINKS];
	struct list_head attached;
	bool stale;
	unsigned long planned;
	bool surplus;
	bool hung;
	unsigned int nr_rails;
	struct tbtrunk_rail *rails[TBTRUNK_MAX_RAILS];
};

static inline u32 tbtrunk_random_id(void)
{
	return get_random_u32_above(0);
}

static inline struct tb_xdomain *tbtrunk_cable_xd(const struct tbtrunk_cable *cable)
{
	return tb_service_parent(cable->svc);
}

static inline bool tbtrunk_cable_in_use(const struct tbtrunk_cable *cable)
{
	unsigned int i;

	for (i = 0; i < cable->nr_rails; i++) {
		if (cable->rails[i]->use == TBTRUNK_USE_DATA)
			return true;
	}
	return false;
}

static inline bool tbtrunk_cables_shared(const struct tbtrunk_cables *cables)
{
	return IS_ENABLED(CONFIG_USB4_STREAM_SHARED) && cables->share.carrier;
}

/* Whether the carrier would have no rail to lend. This can be called without the lock. */
static inline bool tbtrunk_cables_too_few(const struct tbtrunk_cables *cables)
{
	return tbtrunk_cables_shared(cables) && !READ_ONCE(cables->reason) &&
	       READ_ONCE(cables->nr_rails) == 1;
}

/* peer.c */
void tbtrunk_cables_init(struct tbtrunk_cables *cables, const struct tbtrunk_config *config,
			 u32 host, bool (*notify)(void *data), void *data);
void tbtrunk_cables_renew(struct tbtrunk_cables *cables);
void tbtrunk_cables_attach(struct tbtrunk_cables *cables, unsigned int link,
			   struct tb_service *svc);
void tbtrunk_cables_leave(struct tbtrunk_cables *cables, unsigned long links);
void tbtrunk_cables_hear(struct tbtrunk_cables *cables, unsigned int link,
			 const struct tbtrunk_mail *offer);
void tbtrunk_cables_send(struct tbtrunk_cables *cables, unsigned int link,
			 struct tbtrunk_msg *msg);
unsigned long tbtrunk_cables_to_peer(struct tbtrunk_cables *cables);
void tbtrunk_cables_bind(struct tbtrunk_cables *cables, unsigned int holder,
			 const siphash_key_t *secret);
void tbtrunk_cables_unbind(struct tbtrunk_cables *cables, unsigned int holder);
void tbtrunk_cables_learn(struct tbtrunk_cables *cables, const siphash_key_t *secret);
void tbtrunk_cables_match(struct tbtrunk_cables *cables);
void tbtrunk_cables_offer(struct tbtrunk_cables *cables, struct tbtrunk_cable *cable,
			  bool busy);

/* cable.c */
void tbtrunk_cables_domains(const struct tbtrunk_cables *cables, struct tb **domains);
void tbtrunk_cables_review(struct tbtrunk_cables *cables);
bool tbtrunk_cables_yield(struct tbtrunk_cables *cables, const struct tb_nhi *nhi);
unsigned long tbtrunk_cables_update(struct tbtrunk_cables *cables, bool needed);

/* share.c */
void tbtrunk_share_assign(struct tbtrunk_cables *cables, bool needed);
unsigned int tbtrunk_share_lanes(const struct tbtrunk_cables *cables);
bool tbtrunk_share_update(struct tbtrunk_cables *cables);
void tbtrunk_share_forget(struct tbtrunk_cables *cables);

#endif
