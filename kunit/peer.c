// SPDX-License-Identifier: GPL-2.0-only
/*
 * A misbehaving peer for the selftests of USB4STREAM trunks
 *
 * Load it on both hosts, before thunderbolt_stream so that it sees the control
 * messages first. It has these files in thunderbolt_test_peer in debugfs:
 *
 * rule              While it is open, the &struct tbpeer_rule that was written
 *                   changes messages as they arrive. Reads give what it saw.
 * frame             Each write() is the index of a shared trunk's interface, as an
 *                   int, and then records that its carrier sends as one frame.
 * CABLE/request     Each write() is sent as one XDomain request.
 * CABLE/response    The same for a response, which is what trunks send.
 * CABLE/reply       Each read() sends a request that only a test answers, and
 *                   gives the reply.
 * CABLE/properties  read() gives this host's property block. What is written
 *                   takes its place on that cable until the file is closed.
 * CABLE/max_tunnels What the connection manager is said to allow, or 0.
 */

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/thunderbolt.h>

#include "../carrier/carrier.h"

#define TBPEER_KEY		"testpeer"
/* A packet without its CRC */
#define TBPEER_WORDS		(TB_FRAME_SIZE / 4 - 1)
#define TBPEER_MAX_BLOCK	SZ_4K
/* The core rebuilds a block whose generation is behind, so keep this far ahead */
#define TBPEER_LEAD		256
#define TBPEER_REPLY_MS		20000

/**
 * struct tbpeer_rule - Which messages to change, and how
 * @skip: Matching messages to let pass
 * @count: Matching messages to change after those
 * @domain: One more than the number of the domain that they must come in on, or %0
 * @mask: The bits of each dword that must be as in @match
 * @match: See @mask
 * @keep: The bits of each dword that are not cleared
 * @add: What is then added to it
 */
struct tbpeer_rule {
	u32 skip;
	u32 count;
	u32 domain;
	u32 mask[TBPEER_WORDS];
	u32 match[TBPEER_WORDS];
	u32 keep[TBPEER_WORDS];
	u32 add[TBPEER_WORDS];
};

/**
 * struct tbpeer_seen - What a rule has seen since it was written
 * @changed: Messages that it changed
 * @length: Dwords in @words
 * @words: The last message that matched, as it came to the rule
 */
struct tbpeer_seen {
	u32 changed;
	u32 length;
	u32 words[TBPEER_WORDS];
};

struct tbpeer_tap {
	struct list_head node;
	struct tbpeer_rule rule;
	struct tbpeer_seen seen;
};

struct tbpeer_cable {
	struct tb_service *svc;
	struct dentry *dir;
	/* It advertises what was written. Under the XDomain's lock. */
	bool lying;
};

static const uuid_t tbpeer_trunk_protocol =
	UUID_INIT(0x2ef8bb47, 0x82eb, 0x4e88,
		  0xa1, 0x8b, 0x61, 0xf5, 0xf7, 0xe9, 0x2d, 0x5e);
static const uuid_t tbpeer_dir_uuid =
	UUID_INIT(0x7d1c5a0e, 0x93b4, 0x4f27,
		  0x8e, 0x52, 0x0b, 0xc6, 0x41, 0xd9, 0x7a, 0x33);

/* Protects the taps and their list */
static DEFINE_MUTEX(tbpeer_lock);
static LIST_HEAD(tbpeer_taps);
static struct tb_property_dir *tbpeer_properties;
static struct dentry *tbpeer_root;

static void tbpeer_apply(struct tbpeer_tap *tap, u32 *words, size_t length)
{
	struct tbpeer_rule *rule = &tap->rule;
	size_t i;

	for (i = 0; i < length; i++) {
		if ((words[i] ^ rule->match[i]) & rule->mask[i])
			return;
	}

	tap->seen.length = length;
	memcpy(tap->seen.words, words, length * sizeof(*words));

	if (rule->skip) {
		rule->skip--;
	} else if (tap->seen.changed < rule->count) {
		tap->seen.changed++;
		for (i = 0; i < length; i++)
			words[i] = (words[i] & rule->keep[i]) + rule->add[i];
	}
}

/* The trunks' handler comes next, and gets the same receive buffer */
static int tbpeer_handle_packet(struct tb *tb, const void *buf, size_t size, void *data)
{
	struct tbpeer_tap *tap;

	guard(mutex)(&tbpeer_lock);
	list_for_each_entry(tap, &tbpeer_taps, node) {
		if (!tap->rule.domain || tap->rule.domain == tb->index + 1)
			tbpeer_apply(tap, (u32 *)buf, min(size / 4, TBPEER_WORDS));
	}
	return 0;
}

static struct tb_protocol_handler tbpeer_handler = {
	.uuid = &tbpeer_trunk_protocol,
	.callback = tbpeer_handle_packet,
};

static int tbpeer_rule_open(struct inode *inode, struct file *file)
{
	struct tbpeer_tap *tap = kzalloc_obj(*tap);

	if (!tap)
		return -ENOMEM;

	file->private_data = tap;
	guard(mutex)(&tbpeer_lock);
	list_add_tail(&tap->node, &tbpeer_taps);
	return 0;
}

static int tbpeer_rule_release(struct inode *inode, struct file *file)
{
	struct tbpeer_tap *tap = file->private_data;

	scoped_guard(mutex, &tbpeer_lock)
		list_del(&tap->node);
	kfree(tap);
	return 0;
}

static ssize_t tbpeer_rule_write(struct file *file, const char __user *buf, size_t size,
				 loff_t *pos)
{
	struct tbpeer_tap *tap = file->private_data;
	struct tbpeer_rule *rule;

	if (size != sizeof(*rule))
		return -EINVAL;

	rule = memdup_user(buf, size);
	if (IS_ERR(rule))
		return PTR_ERR(rule);

	scoped_guard(mutex, &tbpeer_lock) {
		tap->rule = *rule;
		tap->seen = (struct tbpeer_seen){};
	}
	kfree(rule);
	return size;
}

static ssize_t tbpeer_rule_read(struct file *file, char __user *buf, size_t size, loff_t *pos)
{
	struct tbpeer_tap *tap = file->private_data;
	struct tbpeer_seen seen;

	if (size != sizeof(seen))
		return -EINVAL;

	scoped_guard(mutex, &tbpeer_lock)
		seen = tap->seen;
	return copy_to_user(buf, &seen, size) ? -EFAULT : size;
}

static const struct file_operations tbpeer_rule_fops = {
	.owner = THIS_MODULE,
	.open = tbpeer_rule_open,
	.release = tbpeer_rule_release,
	.write = tbpeer_rule_write,
	.read = tbpeer_rule_read,
};

/* The route and the length are filled in */
static ssize_t tbpeer_packet_write(struct file *file, const char __user *buf, size_t size,
				   loff_t *pos)
{
	struct tbpeer_cable *cable = file->private_data;
	struct tb_xdomain *xd = tb_service_parent(cable->svc);
	u32 words[TBPEER_WORDS];

	if (size % 4 || size < 12 || size > sizeof(words))
		return -EINVAL;
	if (copy_from_user(words, buf, size))
		return -EFAULT;

	words[0] = upper_32_bits(xd->route);
	words[1] = lower_32_bits(xd->route);
	words[2] = size / 4 - 3;
	return tb_xdomain_response(xd, words, size, debugfs_get_aux_num(file)) ?: size;
}

static const struct file_operations tbpeer_packet_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.write = tbpeer_packet_write,
};

/* The protocol of the request is a UUID of zeros, which follows the route and the length */
static ssize_t tbpeer_reply_read(struct file *file, char __user *buf, size_t size, loff_t *pos)
{
	struct tbpeer_cable *cable = file->private_data;
	struct tb_xdomain *xd = tb_service_parent(cable->svc);
	u32 request[8] = { upper_32_bits(xd->route), lower_32_bits(xd->route), 5 };
	u32 reply[ARRAY_SIZE(request)] = {};
	int ret;

	if (size != sizeof(reply))
		return -EINVAL;

	ret = tb_xdomain_request(xd, request, sizeof(request), TB_CFG_PKG_XDOMAIN_REQ, reply,
				 sizeof(reply), TB_CFG_PKG_XDOMAIN_RESP, TBPEER_REPLY_MS);
	if (ret)
		return ret;
	return copy_to_user(buf, reply, size) ? -EFAULT : size;
}

static const struct file_operations tbpeer_reply_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.read = tbpeer_reply_read,
};

/* This module must load before the carrier's, so it cannot call that */
static int tbpeer_send_frame(struct tbtrunk_carrier *carrier, const void *records, size_t size)
{
	struct tbtrunk_lane *lane;

	guard(spinlock_bh)(&carrier->lock);
	list_for_each_entry(lane, &carrier->mux.lanes, node) {
		/* There has to be room for the ping too */
		if (!lane->sending || lane->sent - lane->acked > TBTRUNK_FIRST_LIMIT / 2 ||
		    (lane->head - lane->tail + TBTRUNK_LANE_BUFFERS) % TBTRUNK_LANE_BUFFERS >
		    TBTRUNK_FIRST_LIMIT)
			continue;

		memcpy(lane->buffers[lane->head] + sizeof(struct tbtrunk_frame), records, size);
		tbtrunk_lane_seal(lane, sizeof(struct tbtrunk_frame) + size);
		/* The frame goes to the ring with the ping */
		lane->ask = true;
		napi_schedule(&carrier->napi);
		return 0;
	}
	return -EAGAIN;
}

static ssize_t tbpeer_frame_write(struct file *file, const char __user *buf, size_t size,
				  loff_t *pos)
{
	struct tbtrunk_device *tdev;
	struct net_device *dev;
	int ret = -ENODEV;
	int *data;

	if (size < sizeof(*data) ||
	    size - sizeof(*data) > TB_MAX_FRAME_SIZE - sizeof(struct tbtrunk_frame))
		return -EINVAL;

	data = memdup_user(buf, size);
	if (IS_ERR(data))
		return PTR_ERR(data);

	/* The carrier outlives its interface */
	dev = dev_get_by_index(&init_net, *data);
	if (dev && dev->dev.type && !strcmp(dev->dev.type->name, "tbtrunk")) {
		tdev = container_of(dev->dev.parent, struct tbtrunk_device, adev.dev);
		ret = tbpeer_send_frame(tdev->carrier, data + 1, size - sizeof(*data));
	}
	dev_put(dev);
	kfree(data);
	return ret ?: size;
}

static const struct file_operations tbpeer_frame_fops = {
	.owner = THIS_MODULE,
	.write = tbpeer_frame_write,
};

static ssize_t tbpeer_properties_read(struct file *file, char __user *buf, size_t size,
				      loff_t *pos)
{
	struct tbpeer_cable *cable = file->private_data;
	struct tb_xdomain *xd = tb_service_parent(cable->svc);
	ssize_t ret;
	void *block;

	block = kmalloc(TBPEER_MAX_BLOCK, GFP_KERNEL);
	if (!block)
		return -ENOMEM;

	scoped_guard(mutex, &xd->lock) {
		size = min3(size, xd->local_property_block_len * 4UL, TBPEER_MAX_BLOCK);
		memcpy(block, xd->local_property_block, size);
	}
	ret = copy_to_user(buf, block, size) ? -EFAULT : size;
	kfree(block);
	return ret;
}

static ssize_t tbpeer_properties_write(struct file *file, const char __user *buf, size_t size,
				       loff_t *pos)
{
	struct tbpeer_cable *cable = file->private_data;
	struct tb_xdomain *xd = tb_service_parent(cable->svc);
	u32 *block;

	if (!size || size % 4 || size > TBPEER_MAX_BLOCK)
		return -EINVAL;

	block = memdup_user(buf, size);
	if (IS_ERR(block))
		return PTR_ERR(block);

	scoped_guard(mutex, &xd->lock) {
		swap(xd->local_property_block, block);
		xd->local_property_block_len = size / 4;
		xd->local_property_block_gen += cable->lying ? 1 : TBPEER_LEAD;
		cable->lying = true;
	}
	kfree(block);
	tb_service_properties_changed(cable->svc);
	return size;
}

/* Lets the core's generation overtake ours, so that it builds a true block */
static void tbpeer_stop_lying(struct tbpeer_cable *cable)
{
	unsigned int i;

	scoped_guard(mutex, &tb_service_parent(cable->svc)->lock) {
		if (!cable->lying)
			return;
		cable->lying = false;
	}
	for (i = 0; i < TBPEER_LEAD; i++)
		tb_service_properties_changed(cable->svc);
}

static int tbpeer_properties_release(struct inode *inode, struct file *file)
{
	/* The cable may have gone */
	if (!debugfs_file_get(file->f_path.dentry)) {
		tbpeer_stop_lying(file->private_data);
		debugfs_file_put(file->f_path.dentry);
	}
	return 0;
}

static const struct file_operations tbpeer_properties_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.read = tbpeer_properties_read,
	.write = tbpeer_properties_write,
	.release = tbpeer_properties_release,
};

static int tbpeer_probe(struct tb_service *svc)
{
	struct tbpeer_cable *cable;

	cable = devm_kzalloc(&svc->dev, sizeof(*cable), GFP_KERNEL);
	if (!cable)
		return -ENOMEM;

	cable->svc = svc;
	cable->dir = debugfs_create_dir(dev_name(svc->dev.parent), tbpeer_root);
	debugfs_create_file_aux_num("request", 0200, cable->dir, cable,
				    TB_CFG_PKG_XDOMAIN_REQ, &tbpeer_packet_fops);
	debugfs_create_file_aux_num("response", 0200, cable->dir, cable,
				    TB_CFG_PKG_XDOMAIN_RESP, &tbpeer_packet_fops);
	debugfs_create_file("reply", 0400, cable->dir, cable, &tbpeer_reply_fops);
	debugfs_create_file("properties", 0600, cable->dir, cable, &tbpeer_properties_fops);
	debugfs_create_u8("max_tunnels", 0600, cable->dir, &tb_service_parent(svc)->max_tunnels);
	tb_service_set_drvdata(svc, cable);
	return 0;
}

static void tbpeer_remove(struct tb_service *svc)
{
	struct tbpeer_cable *cable = tb_service_get_drvdata(svc);

	debugfs_remove(cable->dir);
	tbpeer_stop_lying(cable);
}

static const struct tb_service_id tbpeer_ids[] = {
	{ TB_SERVICE(TBPEER_KEY, 1) },
	{ }
};

static struct tb_service_driver tbpeer_driver = {
	.driver = {
		.owner = THIS_MODULE,
		.name = KBUILD_MODNAME,
	},
	.probe = tbpeer_probe,
	.remove = tbpeer_remove,
	.id_table = tbpeer_ids,
};

static int __init tbpeer_init(void)
{
	int ret;

	tbpeer_properties = tb_property_create_dir(&tbpeer_dir_uuid);
	if (!tbpeer_properties)
		return -ENOMEM;

	ret = tb_property_add_immediate(tbpeer_properties, "prtcid", 1) ?:
	      tb_register_property_dir(TBPEER_KEY, tbpeer_properties);
	if (ret)
		goto err_free_properties;

	tbpeer_root = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("rule", 0600, tbpeer_root, NULL, &tbpeer_rule_fops);
	debugfs_create_file("frame", 0200, tbpeer_root, NULL, &tbpeer_frame_fops);

	ret = tb_register_service_driver(&tbpeer_driver);
	if (ret)
		goto err_remove_files;

	ret = tb_register_protocol_handler(&tbpeer_handler);
	if (ret)
		goto err_unregister_driver;
	return 0;

err_unregister_driver:
	tb_unregister_service_driver(&tbpeer_driver);
err_remove_files:
	debugfs_remove(tbpeer_root);
	tb_unregister_property_dir(TBPEER_KEY, tbpeer_properties);
err_free_properties:
	tb_property_free_dir(tbpeer_properties);
	return ret;
}
module_init(tbpeer_init);

static void __exit tbpeer_exit(void)
{
	tb_unregister_protocol_handler(&tbpeer_handler);
	tb_unregister_service_driver(&tbpeer_driver);
	debugfs_remove(tbpeer_root);
	tb_unregister_property_dir(TBPEER_KEY, tbpeer_properties);
	tb_property_free_dir(tbpeer_properties);
}
module_exit(tbpeer_exit);

MODULE_DESCRIPTION("Misbehaving peer for the USB4STREAM selftests");
MODULE_LICENSE("GPL");
