// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: finding the peer, and the cables that lead to it
 *
 * A trunk offers its name on every cable that its peer filter lets it. IDs and
 * names are only claims, which any host can repeat. So while a session is bound,
 * a new cable has to prove a secret that went only over the session's own rails.
 */

#include "cable.h"
#include "duty.h"
#include "timeouts.h"

void tbtrunk_cables_init(struct tbtrunk_cables *cables, const struct tbtrunk_config *config,
			 u32 host, bool (*notify)(void *data), void *data)
{
	cables->config = config;
	cables->notify = notify;
	cables->data = data;
	cables->host = host;
	cables->reason = TBTRUNK_REASON_NO_PEER;
	INIT_LIST_HEAD(&cables->attached);
}

/* Makes this a trunk that no other host has heard of */
void tbtrunk_cables_renew(struct tbtrunk_cables *cables)
{
	WRITE_ONCE(cables->id, tbtrunk_random_id());
	cables->learned = (struct tbtrunk_bond){};
	memset(cables->routers, 0, sizeof(cables->routers));
}

void tbtrunk_cables_attach(struct tbtrunk_cables *cables, unsigned int link,
			   struct tb_service *svc)
{
	cables->cable[link] = (struct tbtrunk_cable){ .svc = svc, .since = jiffies };
	list_add_tail(&cables->cable[link].node, &cables->attached);
	cables->stale = true;
}

/* Each of @links loses its service once it has no rails */
void tbtrunk_cables_leave(struct tbtrunk_cables *cables, unsigned long links)
{
	unsigned int link;

	for_each_set_bit(link, &links, TBTRUNK_MAX_LINKS) {
		struct tbtrunk_cable *cable = &cables->cable[link];

		if (!cable->leaving)
			cable->deadline = jiffies + TBTRUNK_OFFER_LIFE;
		cable->leaving = true;
	}
	cables->stale = true;
}

void tbtrunk_cables_hear(struct tbtrunk_cables *cables, unsigned int link,
			 const struct tbtrunk_mail *offer)
{
	cables->cable[link].remote = *offer;
	cables->stale = true;
}

static void tbtrunk_cable_send(struct tbtrunk_cable *cable, struct tbtrunk_msg *msg)
{
	struct tb_xdomain *xd = tbtrunk_cable_xd(cable);
	size_t size = tbtrunk_msg_seal(msg, xd->route);

	if (!xd->is_unplugged)
		tb_xdomain_response(xd, msg, size, TB_CFG_PKG_XDOMAIN_RESP);
}

/* Sends @msg, whose type and body are set, to the peer. All messages may be lost. */
void tbtrunk_cables_send(struct tbtrunk_cables *cables, unsigned int link,
			 struct tbtrunk_msg *msg)
{
	msg->hdr.from = cables->id;
	msg->hdr.to = cables->peer_id;
	tbtrunk_cable_send(&cables->cable[link], msg);
}

static bool tbtrunk_cable_refused(const struct tbtrunk_cable *cable)
{
	return cable->remote.valid && cable->remote.msg.offer.flags & TBTRUNK_OFFER_REFUSED;
}

/* ID of the trunk that the far end offers, or %0 */
static u32 tbtrunk_cable_offered(const struct tbtrunk_cable *cable)
{
	return cable->remote.valid && !tbtrunk_cable_refused(cable) ?
	       cable->remote.msg.hdr.from : 0;
}

static bool tbtrunk_cable_reaches(const struct tbtrunk_cables *cables,
				  const struct tbtrunk_cable *cable, u32 id)
{
	return id && cable->wanted && tbtrunk_cable_offered(cable) == id &&
	       (cable->trusted || !cables->bond.peer_id) &&
	       !tbtrunk_cable_xd(cable)->is_unplugged;
}

/* Returns the mask of the links for reports: those that carry data, if any do */
unsigned long tbtrunk_cables_to_peer(struct tbtrunk_cables *cables)
{
	unsigned long links = 0, used = 0;
	struct tbtrunk_cable *cable;

	list_for_each_entry(cable, &cables->attached, node) {
		if (tbtrunk_cable_reaches(cables, cable, cables->peer_id))
			links |= BIT(cable - cables->cable);
		if (tbtrunk_cable_in_use(cable))
			used |= BIT(cable - cables->cable);
	}

	return used ? links & used : links;
}

/* It names the cable and the direction, so it is of no use on another */
static u64 tbtrunk_proof(const struct tbtrunk_bond *bond, const uuid_t *from, const uuid_t *to)
{
	uuid_t ends[] __aligned(SIPHASH_ALIGNMENT) = { *from, *to };

	return siphash(ends, sizeof(ends), &bond->secret);
}

/* Notes the far ends of the cables that match. Those of another peer are forgotten. */
static void tbtrunk_cables_remember(struct tbtrunk_cables *cables, bool anew)
{
	struct tbtrunk_cable *cable;

	if (anew)
		memset(cables->routers, 0, sizeof(cables->routers));

	list_for_each_entry(cable, &cables->attached, node) {
		if (cable->matched)
			uuid_copy(&cables->routers[cable - cables->cable],
				  tbtrunk_cable_xd(cable)->remote_uuid);
	}
}

/* From now on, only the cables that lead to the peer and those that prove @secret count */
void tbtrunk_cables_bind(struct tbtrunk_cables *cables, unsigned int holder,
			 const siphash_key_t *secret)
{
	struct tbtrunk_cable *cable;
	bool bound = cables->holders;

	cables->holders |= holder;
	if (bound)
		return;

	cables->bond = (struct tbtrunk_bond){ cables->peer_id, *secret };
	/* A cable that is leaving still needs the peer, to empty its lanes */
	list_for_each_entry(cable, &cables->attached, node)
		cable->trusted = cable->matched || (cable->leaving && cable->nr_rails);
	tbtrunk_cables_remember(cables, true);
}

void tbtrunk_cables_unbind(struct tbtrunk_cables *cables, unsigned int holder)
{
	cables->holders &= ~holder;
	if (cables->holders)
		return;

	cables->bond = (struct tbtrunk_bond){};
	cables->replaced = false;
	cables->stale = true;
}

/* Keeps the peer's secret, which outlives this host's session in case the peer's does */
void tbtrunk_cables_learn(struct tbtrunk_cables *cables, const siphash_key_t *secret)
{
	cables->learned = (struct tbtrunk_bond){ cables->peer_id, *secret };
}

/* The core does not say when properties change, so they are read each time */
static void tbtrunk_cable_read_properties(struct tbtrunk_cable *cable)
{
	struct tb_service *svc = cable->svc;
	struct tb_property *p;

	cable->host = 0;
	cable->version = 0;

	guard(mutex)(&svc->lock);
	if (!svc->remote_properties)
		return;

	tb_property_for_each(svc->remote_properties, p) {
		unsigned int version = tbtrunk_key_version(p->key);

		if (p->type != TB_PROPERTY_TYPE_VALUE)
			continue;
		if (version == TBTRUNK_VERSION)
			cable->host = p->value.immediate;
		else
			cable->version = max(cable->version, version);
	}
}

/* A flood can keep the peer's offers back, or this host from reading them */
static bool tbtrunk_cable_answers(const struct tbtrunk_cable *cable)
{
	unsigned int i;

	for (i = 0; IS_ENABLED(CONFIG_USB4_STREAM_SHARED) && i < cable->nr_rails; i++) {
		if (tbtrunk_duty_answers(cable->rails[i]))
			return true;
	}
	return false;
}

static void tbtrunk_cable_refresh(struct tbtrunk_cables *cables, struct tbtrunk_cable *cable)
{
	struct tb_xdomain *xd = tbtrunk_cable_xd(cable);
	struct tbtrunk_mail *remote = &cable->remote;
	const char *peer = cables->config->peer;

	tbtrunk_cable_read_properties(cable);
	/* The peer's filter may be waiting for our new name */
	tb_xdomain_update_name(xd);

	scoped_guard(mutex, &xd->lock)
		cable->wanted = !*peer || (xd->device_name && !strcasecmp(peer, xd->device_name));

	/* A connection decides for itself how long its peer may be silent */
	if (xd->is_unplugged || remote->msg.offer.flags & TBTRUNK_OFFER_GONE ||
	    (time_after(jiffies, remote->heard + TBTRUNK_OFFER_LIFE) &&
	     !tbtrunk_cable_in_use(cable) && !tbtrunk_cable_answers(cable)))
		remote->valid = false;

	if (cables->bond.peer_id && tbtrunk_cable_offered(cable) == cables->bond.peer_id &&
	    tbtrunk_count_get(remote->msg.offer.proof) ==
	    tbtrunk_proof(&cables->bond, xd->remote_uuid, xd->local_uuid))
		cable->trusted = true;

	/* A session stays with its peer, whatever that is called now */
	cable->wanted |= cables->bond.peer_id && cable->trusted;
}

/* Why the far end of @cable has made no offer */
static enum tbtrunk_reason tbtrunk_cable_silence(const struct tbtrunk_cable *cable)
{
	if (tbtrunk_cable_refused(cable))
		return TBTRUNK_REASON_REFUSED;
	if (cable->host)
		return TBTRUNK_REASON_NO_TRUNK;
	if (!cable->version)
		return TBTRUNK_REASON_UNSUPPORTED;
	return cable->version < TBTRUNK_VERSION ? TBTRUNK_REASON_PEER_OLDER :
						  TBTRUNK_REASON_PEER_NEWER;
}

/* Whether the far end of @cable is a router of the latest peer */
static bool tbtrunk_cable_known(struct tbtrunk_cables *cables, struct tbtrunk_cable *cable)
{
	unsigned int i;

	for (i = 0; i < TBTRUNK_MAX_LINKS; i++) {
		if (!uuid_is_null(&cables->routers[i]) &&
		    uuid_equal(&cables->routers[i], tbtrunk_cable_xd(cable)->remote_uuid))
			return true;
	}
	return false;
}

/* Returns the offer of the trunk to pair with, or sets the reason for none */
static const struct tbtrunk_mail *tbtrunk_choose_peer(struct tbtrunk_cables *cables)
{
	const struct tbtrunk_mail *best = NULL;
	bool ambiguous = false, replaced = false, known = false;
	u32 bound = cables->bond.peer_id;
	struct tbtrunk_cable *cable;

	cables->reason = TBTRUNK_REASON_NO_PEER;
	cables->replaced = false;

	list_for_each_entry(cable, &cables->attached, node) {
		const struct tbtrunk_mail *offer = &cable->remote;

		if (!cable->wanted)
			continue;

		known |= tbtrunk_cable_known(cables, cable);
		if (!tbtrunk_cable_offered(cable)) {
			cables->reason = max(cables->reason, tbtrunk_cable_silence(cable));
		} else if (offer->msg.offer.host == cables->host) {
			cables->reason = max(cables->reason, TBTRUNK_REASON_LOOPBACK);
		} else if (bound) {
			if (tbtrunk_cable_reaches(cables, cable, bound))
				return offer;
			replaced |= offer->msg.hdr.from != bound &&
				    tbtrunk_cable_known(cables, cable);
		} else {
			ambiguous |= best && best->msg.offer.host != offer->msg.offer.host;
			if (!best || time_after(offer->heard, best->heard))
				best = offer;
		}
	}

	/* What other hosts lack is beside the point if the peer's cables have gone */
	if (cables->reason != TBTRUNK_REASON_NO_PEER && !known &&
	    memchr_inv(cables->routers, 0, sizeof(cables->routers)))
		cables->reason = max(cables->reason, TBTRUNK_REASON_UNPLUGGED);

	cables->replaced = replaced;
	if (!ambiguous)
		return best;

	cables->reason = TBTRUNK_REASON_AMBIGUOUS;
	return NULL;
}

/* A trunk that is shared cannot work with one that is not */
static enum tbtrunk_reason tbtrunk_cables_misfit(const struct tbtrunk_cables *cables,
						 const struct tbtrunk_mail *offer)
{
	bool shared = offer->msg.offer.flags & TBTRUNK_OFFER_SHARED;

	if (shared == tbtrunk_cables_shared(cables))
		return TBTRUNK_REASON_NONE;
	return shared ? TBTRUNK_REASON_PEER_SHARED : TBTRUNK_REASON_PEER_NOT_SHARED;
}

/* Chooses the peer and marks the cables that lead to it */
void tbtrunk_cables_match(struct tbtrunk_cables *cables)
{
	const struct tbtrunk_mail *peer;
	struct tbtrunk_cable *cable;
	bool changed, pending = false;
	u32 id;

	list_for_each_entry(cable, &cables->attached, node)
		tbtrunk_cable_refresh(cables, cable);

	peer = tbtrunk_choose_peer(cables);
	id = peer ? peer->msg.hdr.from : 0;
	changed = id != cables->peer_id;
	WRITE_ONCE(cables->peer_id, id);
	if (peer)
		cables->reason = tbtrunk_cables_misfit(cables, peer) ?: TBTRUNK_REASON_REFUSED;
	if (changed && !cables->holders && tbtrunk_cables_shared(cables))
		get_random_bytes(&cables->share.secret, sizeof(cables->share.secret));

	list_for_each_entry(cable, &cables->attached, node) {
		cable->matched = !cable->leaving && tbtrunk_cable_reaches(cables, cable, id) &&
				 cable->remote.msg.hdr.to == cables->id &&
				 !tbtrunk_cables_misfit(cables, &cable->remote);
		if (changed)
			cable->since = jiffies;

		if (cable->matched)
			cables->reason = TBTRUNK_REASON_NONE;
		else if (peer && cable->host == peer->msg.offer.host && !cable->leaving &&
			 time_in_range(jiffies, cable->since, cable->since + TBTRUNK_CABLE_GRACE))
			pending = true;
	}

	tbtrunk_cables_remember(cables, peer && changed && !cables->bond.peer_id);
	WRITE_ONCE(cables->peer_links, tbtrunk_cables_to_peer(cables));
	if (pending)
		cables->reason = TBTRUNK_REASON_NEGOTIATING;
}

/* Sends the cable's draft if it is news, or is due to be repeated. @busy makes that sooner. */
void tbtrunk_cables_offer(struct tbtrunk_cables *cables, struct tbtrunk_cable *cable, bool busy)
{
	struct tbtrunk_msg msg = { .hdr.type = TBTRUNK_MSG_OFFER };
	struct tb_xdomain *xd = tbtrunk_cable_xd(cable);
	u32 offered = tbtrunk_cable_offered(cable);

	/* Other hosts are left in peace. One that the filter excludes learns only that. */
	if (!offered && !(cable->wanted && cable->host))
		return;

	if (cable->wanted) {
		msg.hdr.from = cables->id;
		msg.hdr.to = tbtrunk_cable_reaches(cables, cable, cables->peer_id) ? offered : 0;
		msg.offer = cable->draft;
		if (offered && offered == cables->learned.peer_id)
			msg.offer.proof = tbtrunk_count_make(tbtrunk_proof(&cables->learned,
									   xd->local_uuid,
									   xd->remote_uuid));
	} else {
		memcpy(msg.offer.name, cable->draft.name, sizeof(msg.offer.name));
		msg.offer.flags = TBTRUNK_OFFER_REFUSED | (cable->draft.flags & TBTRUNK_OFFER_GONE);
	}

	if (!memcmp(&msg.offer, &cable->local.offer, sizeof(msg.offer)) &&
	    msg.hdr.to == cable->local.hdr.to &&
	    time_before(jiffies, cable->sent + (busy ? TBTRUNK_TICK : TBTRUNK_IDLE_TICK)))
		return;

	cable->local = msg;
	cable->sent = jiffies;
	tbtrunk_cable_send(cable, &msg);
}
