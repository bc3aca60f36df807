// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lets a selftest take the place of the RDMA driver of a shared trunk
 *
 * Load it when that driver is not loaded. It has the file "packets" in
 * thunderbolt_test_verbs in debugfs. Each write() is sent as one packet, and fails with
 * ENOTCONN until both channels are joined. Each read() gives one, or fails with EAGAIN.
 * The file "bulk" is the same, but sends on the second channel.
 */

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/skbuff.h>
#include <linux/thunderbolt_carrier.h>

struct tbliar {
	struct tbtrunk_channel *channels[2];
	atomic_t joined;
	struct dentry *dir;
};

static void tbliar_readable(void *data)
{
}

static void tbliar_sent(void *data, unsigned int bytes)
{
}

static void tbliar_link(void *data, bool up)
{
	atomic_add(up ? 1 : -1, &((struct tbliar *)data)->joined);
}

static const struct tbtrunk_channel_ops tbliar_ops = {
	.readable = tbliar_readable,
	.sent = tbliar_sent,
	.link = tbliar_link,
};

static ssize_t tbliar_write(struct file *file, const char __user *buf, size_t size, loff_t *pos)
{
	struct tbliar *liar = file->private_data;
	struct sk_buff *skb;

	if (size > TBTRUNK_MAX_MESSAGE)
		return -EMSGSIZE;
	if (atomic_read(&liar->joined) != ARRAY_SIZE(liar->channels))
		return -ENOTCONN;

	skb = alloc_skb(size, GFP_KERNEL);
	if (!skb)
		return -ENOMEM;
	if (copy_from_user(skb_put(skb, size), buf, size)) {
		kfree_skb(skb);
		return -EFAULT;
	}
	return tbtrunk_channel_send(liar->channels[debugfs_get_aux_num(file)], skb, NULL, 0) ?:
	       size;
}

static ssize_t tbliar_read(struct file *file, char __user *buf, size_t size, loff_t *pos)
{
	struct tbliar *liar = file->private_data;
	struct iov_iter iter;
	struct sk_buff *skb;
	int ret;

	skb = tbtrunk_channel_recv(liar->channels[0], NULL) ?:
	      tbtrunk_channel_recv(liar->channels[1], NULL);
	if (IS_ERR_OR_NULL(skb))
		return -EAGAIN;

	size = min(size, skb->len);
	ret = import_ubuf(ITER_DEST, buf, size, &iter) ?:
	      skb_copy_datagram_iter(skb, 0, &iter, size);
	consume_skb(skb);
	return ret ?: size;
}

static const struct file_operations tbliar_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.write = tbliar_write,
	.read = tbliar_read,
};

static void tbliar_close(void *channel)
{
	tbtrunk_channel_close(channel);
}

static int tbliar_probe(struct auxiliary_device *adev, const struct auxiliary_device_id *id)
{
	struct tbtrunk_device *tdev = dev_get_platdata(&adev->dev);
	struct tbliar *liar = devm_kzalloc(&adev->dev, sizeof(*liar), GFP_KERNEL);
	unsigned int i;
	int ret;

	if (!liar)
		return -ENOMEM;

	for (i = 0; i < ARRAY_SIZE(liar->channels); i++) {
		liar->channels[i] = tbtrunk_channel_open(tdev->carrier, TBTRUNK_PORT_RDMA + i, 64,
							 &tbliar_ops, liar);
		ret = PTR_ERR_OR_ZERO(liar->channels[i]) ?:
		      devm_add_action_or_reset(&adev->dev, tbliar_close, liar->channels[i]);
		if (ret)
			return ret;
	}

	liar->dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file_aux_num("packets", 0600, liar->dir, liar, 0, &tbliar_fops);
	debugfs_create_file_aux_num("bulk", 0600, liar->dir, liar, 1, &tbliar_fops);
	auxiliary_set_drvdata(adev, liar);
	return 0;
}

static void tbliar_remove(struct auxiliary_device *adev)
{
	debugfs_remove(((struct tbliar *)auxiliary_get_drvdata(adev))->dir);
}

/* There is no module alias, so it is never loaded in place of the real driver */
static const struct auxiliary_device_id tbliar_ids[] = {
	{ .name = TBTRUNK_RDMA_DEVICE },
	{ }
};

static struct auxiliary_driver tbliar_driver = {
	.id_table = tbliar_ids,
	.probe = tbliar_probe,
	.remove = tbliar_remove,
};
module_auxiliary_driver(tbliar_driver);

MODULE_DESCRIPTION("Misbehaving RDMA peer for the USB4STREAM selftests");
MODULE_IMPORT_NS("USB4_TRUNK");
MODULE_LICENSE("GPL");
