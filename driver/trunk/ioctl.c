// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: the pool interface
 */

#include <linux/hrtimer.h>
#include <linux/mm.h>
#include <linux/nospec.h>
#include <linux/overflow.h>
#include <linux/sched/signal.h>
#include <linux/time_namespace.h>
#include <linux/uaccess.h>

#include "file.h"

/* A pool's mmap() offset is its handle times this, so that no two overlap */
#define TBTRUNK_MMAP_STRIDE	((u64)TBTRUNK_MAX_POOL_SIZE)

/* Operations that are copied from user space at a time */
#define TBTRUNK_OP_BATCH	8

union tbtrunk_arg {
	struct tbtrunk_info info;
	struct tbtrunk_register reg;
	struct tbtrunk_unregister unreg;
	struct tbtrunk_enter enter;
	struct tbtrunk_reset reset;
	struct tbtrunk_flush flush;
};

static int tbtrunk_use_pools(struct tbtrunk_file *tf)
{
	return tbtrunk_session_set_mode(tf->session, TBTRUNK_MODE_POOLS);
}

static int tbtrunk_ioctl_info(struct tbtrunk_file *tf, union tbtrunk_arg *arg,
			      void __user *uarg)
{
	struct tbtrunk_session *session = tf->session;
	const struct tbtrunk_partner *partner = &session->partner;
	struct tbtrunk_info info = {
		.size = arg->info.size,
		.max_ops = TBTRUNK_MAX_REQUESTS,
		.max_pools = TBTRUNK_MAX_POOLS,
		.max_pool_size = TBTRUNK_MAX_POOL_SIZE,
	};

	scoped_cond_guard(mutex_kill, return -EINTR, &tf->trunk->lock) {
		struct tbtrunk_snapshot rx;

		info.error = session->error;
		if (session->error)
			info.state = TBTRUNK_STATE_ENDED;
		else if (session->state == TBTRUNK_SESSION_CONNECTED)
			info.state = TBTRUNK_STATE_CONNECTED;

		tbtrunk_queue_snapshot(&session->queues[TBTRUNK_RX], &rx);
		info.rails = partner->nr_rails;
		info.tags = info.rails ? TBTRUNK_TAGS_UNLIMITED : 0;
		info.flags = (partner->credits ? TBTRUNK_INFO_CREDITS : 0) |
			     (partner->final ? TBTRUNK_INFO_FINAL : 0);
		info.delivered = partner->delivered;
		info.received = rx.messages;
	}

	return copy_struct_to_user(uarg, info.size, &info, sizeof(info), NULL);
}

static int tbtrunk_register_check(const struct tbtrunk_register *reg)
{
	u64 end;

	if (reg->flags & ~(TBTRUNK_POOL_SEND | TBTRUNK_POOL_RECV))
		return -EOPNOTSUPP;

	switch (reg->type) {
	case TBTRUNK_POOL_KERNEL:
		if (reg->start)
			return -EINVAL;
		fallthrough;
	case TBTRUNK_POOL_USER:
		if (reg->fd)
			return -EINVAL;
		break;
	case TBTRUNK_POOL_DMABUF:
		break;
	default:
		return -EOPNOTSUPP;
	}

	if (!reg->flags || reg->reserved || !reg->length ||
	    !IS_ALIGNED(reg->start | reg->length, TBTRUNK_SLOT_SIZE))
		return -EINVAL;
	if (check_add_overflow(reg->start, reg->length, &end))
		return -EOVERFLOW;
	return reg->length > TBTRUNK_MAX_POOL_SIZE ? -EFBIG : 0;
}

static int tbtrunk_register_memory(struct tbtrunk_pool *pool,
				   const struct tbtrunk_register *reg)
{
	if (reg->type == TBTRUNK_POOL_DMABUF)
		return tbtrunk_dmabuf_import(pool, reg->fd, reg->start);
	if (reg->type == TBTRUNK_POOL_USER)
		return tbtrunk_pages_pin(pool, reg->start);
	return tbtrunk_pages_alloc(pool, true);
}

static int tbtrunk_ioctl_register(struct tbtrunk_file *tf, union tbtrunk_arg *arg,
				  void __user *uarg)
{
	struct tbtrunk_register *reg = &arg->reg;
	struct tbtrunk_pool *pool;
	int ret;

	ret = tbtrunk_register_check(reg) ?: tbtrunk_use_pools(tf);
	if (ret)
		return ret;

	pool = tbtrunk_pool_alloc(reg->length, reg->flags);
	if (!pool)
		return -ENOMEM;

	ret = tbtrunk_register_memory(pool, reg) ?: tbtrunk_add_pool(tf->trunk, pool);
	if (ret < 0) {
		tbtrunk_pool_put(pool);
		return ret;
	}

	reg->pool = ret;
	reg->mmap_offset = reg->type == TBTRUNK_POOL_KERNEL ? ret * TBTRUNK_MMAP_STRIDE : 0;
	if (!copy_struct_to_user(uarg, reg->size, reg, sizeof(*reg), NULL))
		return 0;

	tbtrunk_mapper_remove(&tf->session->mapper, reg->pool);
	return -EFAULT;
}

static int tbtrunk_ioctl_unregister(struct tbtrunk_file *tf, union tbtrunk_arg *arg,
				    void __user *uarg)
{
	return tbtrunk_use_pools(tf) ?:
	       tbtrunk_mapper_remove(&tf->session->mapper, arg->unreg.pool);
}

static int tbtrunk_ioctl_reset(struct tbtrunk_file *tf, union tbtrunk_arg *arg,
			       void __user *uarg)
{
	if (arg->reset.flags)
		return -EOPNOTSUPP;
	return tbtrunk_use_pools(tf) ?: tbtrunk_reset_session(tf->trunk);
}

static ktime_t tbtrunk_deadline(u64 ns)
{
	return ns && ns < KTIME_MAX ? timens_ktime_to_host(CLOCK_MONOTONIC, ns) : KTIME_MAX;
}

static int tbtrunk_ioctl_flush(struct tbtrunk_file *tf, union tbtrunk_arg *arg,
			       void __user *uarg)
{
	ktime_t time = tbtrunk_deadline(arg->flush.deadline_ns);

	if (arg->flush.flags)
		return -EOPNOTSUPP;
	if (time != KTIME_MAX)
		time = max(ktime_sub(time, ktime_get()), 0);
	return tbtrunk_session_flush(tf->session, time);
}

static int tbtrunk_op_check(const struct tbtrunk_op *op)
{
	bool whole_slots = op->opcode == TBTRUNK_OP_RECV || op->flags & TBTRUNK_OP_MORE;

	if ((op->opcode != TBTRUNK_OP_SEND && op->opcode != TBTRUNK_OP_RECV) ||
	    op->flags & ~(TBTRUNK_OP_UNSIGNALED | TBTRUNK_OP_MORE | TBTRUNK_OP_EXACT |
			  TBTRUNK_OP_GAPS))
		return -EOPNOTSUPP;

	if (op->channel || op->reserved[0] || op->reserved[1] || op->reserved[2] ||
	    !op->length || !IS_ALIGNED(op->offset, TBTRUNK_SLOT_SIZE) ||
	    (whole_slots && !IS_ALIGNED(op->length, TBTRUNK_SLOT_SIZE)))
		return -EINVAL;

	if (op->opcode == TBTRUNK_OP_SEND)
		return op->flags & (TBTRUNK_OP_EXACT | TBTRUNK_OP_GAPS) ? -EINVAL : 0;
	if (op->flags & TBTRUNK_OP_GAPS)
		return op->flags == TBTRUNK_OP_GAPS ? 0 : -EINVAL;

	/* Without completions, only an exact receive shows where its data is */
	if (op->flags & TBTRUNK_OP_MORE || op->flags == TBTRUNK_OP_UNSIGNALED)
		return -EINVAL;
	return 0;
}

static enum tbtrunk_dir tbtrunk_op_dir(const struct tbtrunk_op *op)
{
	return op->opcode == TBTRUNK_OP_SEND ? TBTRUNK_TX : TBTRUNK_RX;
}

static int tbtrunk_op_queue(struct tbtrunk_session *session, const struct tbtrunk_op *op)
{
	struct tbtrunk_queue *q = &session->queues[tbtrunk_op_dir(op)];
	struct tbtrunk_pool *pool;

	guard(rcu)();

	pool = tbtrunk_mapper_find(&session->mapper, op->pool);
	if (!pool)
		return -ENOENT;
	if (!(pool->access & (q->dir == TBTRUNK_TX ? TBTRUNK_POOL_SEND : TBTRUNK_POOL_RECV)))
		return -EACCES;
	if (op->offset > pool->length || op->length > pool->length - op->offset)
		return -ERANGE;
	/* The driver has to read what lands in a gap */
	if (op->flags & TBTRUNK_OP_GAPS && !pool->mappable)
		return -EINVAL;

	return tbtrunk_queue_add(q, pool, op);
}

static int tbtrunk_enter_submit(struct tbtrunk_session *session, struct tbtrunk_enter *enter)
{
	struct tbtrunk_op __user *uops = u64_to_user_ptr(enter->ops);
	struct tbtrunk_op ops[TBTRUNK_OP_BATCH];
	u32 i = 0, count = 0, dirs = 0;
	int ret = 0;

	for (; enter->submitted < enter->nr_ops; enter->submitted++, i++) {
		if (i == count) {
			size_t size = min(enter->nr_ops - enter->submitted, TBTRUNK_OP_BATCH) *
				      sizeof(*ops);

			size -= copy_from_user(ops, uops + enter->submitted, size);
			count = size / sizeof(*ops);
			i = 0;
		}

		ret = count ? tbtrunk_op_check(&ops[i]) ?: tbtrunk_op_queue(session, &ops[i]) :
			      -EFAULT;
		if (ret)
			break;
		dirs |= BIT(tbtrunk_op_dir(&ops[i]));
	}

	/* Receives first, since the peer may be answering the sends */
	if (dirs == (BIT(TBTRUNK_RX) | BIT(TBTRUNK_TX)))
		tbtrunk_queue_run_both(&session->queues[TBTRUNK_RX]);
	else if (dirs)
		tbtrunk_queue_run(&session->queues[__ffs(dirs)]);
	return ret;
}

static bool tbtrunk_enter_wants(const struct tbtrunk_enter *enter, enum tbtrunk_dir dir)
{
	return !(enter->flags & (dir == TBTRUNK_TX ? TBTRUNK_ENTER_NO_SENDS :
						     TBTRUNK_ENTER_NO_RECVS));
}

/* Calls @fn for the directions whose completions the caller takes */
static __always_inline void tbtrunk_enter_each(struct tbtrunk_session *session,
					       const struct tbtrunk_enter *enter,
					       void (*fn)(struct tbtrunk_queue *q))
{
	if (tbtrunk_enter_wants(enter, TBTRUNK_TX))
		fn(&session->queues[TBTRUNK_TX]);
	if (tbtrunk_enter_wants(enter, TBTRUNK_RX))
		fn(&session->queues[TBTRUNK_RX]);
}

/* A completion leaves its queue only when user space has it, and knows so */
static int tbtrunk_enter_collect(struct tbtrunk_file *tf, struct tbtrunk_enter *enter,
				 struct tbtrunk_enter __user *uenter)
{
	struct tbtrunk_completion __user *out = u64_to_user_ptr(enter->completions);
	enum tbtrunk_dir dir;

	for (dir = TBTRUNK_TX; dir <= TBTRUNK_RX; dir++) {
		struct tbtrunk_queue *q = &tf->session->queues[dir];
		struct tbtrunk_completion *first;
		u32 count;

		if (!tbtrunk_enter_wants(enter, dir) || !tbtrunk_queue_ready(q))
			continue;

		guard(mutex)(&tf->sides[dir].lock);
		while ((count = min(tbtrunk_queue_peek(q, &first),
				    enter->nr_completions - enter->completed))) {
			if (copy_to_user(out + enter->completed, first, count * sizeof(*first)) ||
			    put_user(enter->completed + count, &uenter->completed))
				return -EFAULT;

			enter->completed += count;
			tbtrunk_queue_consume(q, count);
		}
	}
	return 0;
}

static bool tbtrunk_enter_ready(struct tbtrunk_session *session, u32 restarts,
				const struct tbtrunk_enter *enter)
{
	u32 ready = enter->completed;
	enum tbtrunk_dir dir;

	for (dir = TBTRUNK_TX; dir <= TBTRUNK_RX; dir++) {
		const struct tbtrunk_queue *q = &session->queues[dir];

		if (!tbtrunk_enter_wants(enter, dir))
			continue;

		/* A queue that is full goes on only when it is collected from */
		if (tbtrunk_queue_ready(q) && !tbtrunk_queue_has_room(q))
			return true;
		ready += tbtrunk_queue_ready(q);
	}
	return ready >= enter->min_complete || tbtrunk_session_error_of(session, restarts);
}

static void tbtrunk_enter_spin(struct tbtrunk_session *session, u32 restarts,
			       const struct tbtrunk_enter *enter, ktime_t deadline)
{
	ktime_t end = min(ktime_add_ns(ktime_get(), enter->spin_ns), deadline);

	for (;;) {
		tbtrunk_enter_each(session, enter, tbtrunk_queue_poll);

		if (tbtrunk_enter_ready(session, restarts, enter) || signal_pending(current) ||
		    ktime_after(ktime_get(), end))
			return;
		cond_resched();
		cpu_relax();
	}
}

struct tbtrunk_sleeper {
	struct wait_queue_entry entry;
	struct tbtrunk_session *session;
	u32 restarts;
	const struct tbtrunk_enter *enter;
};

/* A caller that waits for a send and a receive is not woken for the first */
static int tbtrunk_enter_wake(struct wait_queue_entry *entry, unsigned int mode, int flags,
			      void *key)
{
	struct tbtrunk_sleeper *sleeper = container_of(entry, typeof(*sleeper), entry);

	if (!tbtrunk_enter_ready(sleeper->session, sleeper->restarts, sleeper->enter))
		return 0;
	return autoremove_wake_function(entry, mode, flags, key);
}

/* Returns %0 if it may be worth collecting, %-ETIME or %-ERESTARTSYS */
static int tbtrunk_enter_sleep(struct tbtrunk_session *session, u32 restarts,
			       const struct tbtrunk_enter *enter, ktime_t deadline)
{
	struct tbtrunk_sleeper sleeper = {
		.session = session,
		.restarts = restarts,
		.enter = enter,
	};
	wait_queue_head_t *wait = &session->owner.wait;
	int ret = 0;

	if (!tbtrunk_enter_wants(enter, TBTRUNK_TX))
		wait = &session->queues[TBTRUNK_RX].wait;
	if (!tbtrunk_enter_wants(enter, TBTRUNK_RX))
		wait = &session->queues[TBTRUNK_TX].wait;

	init_wait_func(&sleeper.entry, tbtrunk_enter_wake);
	prepare_to_wait(wait, &sleeper.entry, TASK_INTERRUPTIBLE);

	if (tbtrunk_enter_ready(session, restarts, enter))
		ret = 0;
	else if (signal_pending(current))
		ret = -ERESTARTSYS;
	else if (deadline == KTIME_MAX)
		schedule();
	else if (ktime_before(deadline, ktime_get()) ||
		 !schedule_hrtimeout_range(&deadline, current->timer_slack_ns, HRTIMER_MODE_ABS))
		ret = -ETIME;

	finish_wait(wait, &sleeper.entry);
	return ret;
}

static int tbtrunk_enter_wait(struct tbtrunk_file *tf, u32 restarts, struct tbtrunk_enter *enter,
			      struct tbtrunk_enter __user *uenter)
{
	ktime_t deadline = tbtrunk_deadline(enter->deadline_ns);
	struct tbtrunk_session *session = tf->session;
	int ret, woken = 0;

	if (enter->spin_ns)
		tbtrunk_enter_spin(session, restarts, enter, deadline);

	for (;;) {
		int error = tbtrunk_session_error_of(session, restarts);

		ret = tbtrunk_enter_collect(tf, enter, uenter);
		if (ret || enter->completed >= enter->min_complete)
			return ret;
		if (error || woken)
			return error ?: woken;

		tbtrunk_enter_each(session, enter, tbtrunk_queue_arm);
		woken = tbtrunk_enter_sleep(session, restarts, enter, deadline);
	}
}

static int tbtrunk_ioctl_enter(struct tbtrunk_file *tf, union tbtrunk_arg *arg,
			       void __user *uarg)
{
	u32 both = TBTRUNK_ENTER_NO_SENDS | TBTRUNK_ENTER_NO_RECVS;
	u32 restarts = tbtrunk_session_restarts(tf->session);
	struct tbtrunk_enter __user *uenter = uarg;
	struct tbtrunk_enter *enter = &arg->enter;
	int ret;

	if (enter->flags & ~both)
		return -EOPNOTSUPP;
	if (enter->flags == both || enter->submitted > enter->nr_ops ||
	    enter->completed > enter->nr_completions ||
	    enter->min_complete > enter->nr_completions || enter->spin_ns > TBTRUNK_MAX_SPIN_NS)
		return -EINVAL;

	/* Accept nothing that the caller could not be told about */
	if (put_user(enter->submitted, &uenter->submitted))
		return -EFAULT;

	ret = tbtrunk_use_pools(tf);
	if (ret)
		return ret;

	if (enter->submitted < enter->nr_ops)
		tbtrunk_file_set_user(tf);
	ret = tbtrunk_enter_submit(tf->session, enter);
	if (put_user(enter->submitted, &uenter->submitted))
		return -EFAULT;

	if (ret)
		tbtrunk_enter_collect(tf, enter, uenter);
	else
		ret = tbtrunk_enter_wait(tf, restarts, enter, uenter);

	if (enter->spin_ns)
		tbtrunk_enter_each(tf->session, enter, tbtrunk_queue_arm_later);
	else
		tbtrunk_enter_each(tf->session, enter, tbtrunk_queue_arm);
	return ret;
}

#define TBTRUNK_IOCTL(name, last) \
	{ offsetofend(struct tbtrunk_##name, last), sizeof(struct tbtrunk_##name), \
	  tbtrunk_ioctl_##name }

/* In the order of their numbers, each with the field that its first version ended with */
static const struct {
	u32 min_size;
	u32 size;
	int (*call)(struct tbtrunk_file *tf, union tbtrunk_arg *arg, void __user *uarg);
} tbtrunk_ioctls[] = {
	TBTRUNK_IOCTL(info, received),
	TBTRUNK_IOCTL(register, reserved),
	TBTRUNK_IOCTL(unregister, pool),
	TBTRUNK_IOCTL(enter, deadline_ns),
	TBTRUNK_IOCTL(reset, flags),
	TBTRUNK_IOCTL(flush, deadline_ns),
};

long tbtrunk_ioctl(struct file *file, unsigned int cmd, unsigned long addr)
{
	void __user *uarg = (void __user *)addr;
	unsigned int nr = _IOC_NR(cmd);
	union tbtrunk_arg arg;
	u32 size;
	int ret;

	if (nr >= ARRAY_SIZE(tbtrunk_ioctls) || cmd != _IO(TBTRUNK_IOC_TYPE, nr))
		return -ENOTTY;
	nr = array_index_nospec(nr, ARRAY_SIZE(tbtrunk_ioctls));

	if (get_user(size, (u32 __user *)uarg))
		return -EFAULT;
	if (size < tbtrunk_ioctls[nr].min_size)
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -E2BIG;

	ret = copy_struct_from_user(&arg, tbtrunk_ioctls[nr].size, uarg, size);
	if (ret)
		return ret;

	/* All have the size first. Keep the value that was checked. */
	arg.info.size = size;
	return tbtrunk_ioctls[nr].call(file->private_data, &arg, uarg);
}

__poll_t tbtrunk_pools_poll(struct tbtrunk_file *tf)
{
	const struct tbtrunk_queue *tx = &tf->session->queues[TBTRUNK_TX];
	const struct tbtrunk_queue *rx = &tf->session->queues[TBTRUNK_RX];
	__poll_t mask = 0;

	if (tbtrunk_queue_ready(tx) || tbtrunk_queue_ready(rx))
		mask |= EPOLLIN | EPOLLRDNORM;
	if (tbtrunk_queue_has_room(tx) && tbtrunk_queue_has_room(rx))
		mask |= EPOLLOUT | EPOLLWRNORM;
	return mask;
}

/* A mapping keeps the pool, and so its charge, after it is unregistered */
static void tbtrunk_vma_open(struct vm_area_struct *vma)
{
	struct tbtrunk_pool *pool = vma->vm_private_data;

	kref_get(&pool->kref);
}

static void tbtrunk_vma_close(struct vm_area_struct *vma)
{
	tbtrunk_pool_put(vma->vm_private_data);
}

static const struct vm_operations_struct tbtrunk_vm_ops = {
	.open = tbtrunk_vma_open,
	.close = tbtrunk_vma_close,
};

static int tbtrunk_mmap_pool(struct tbtrunk_session *session, struct vm_area_struct *vma)
{
	unsigned long stride = TBTRUNK_MMAP_STRIDE >> PAGE_SHIFT;
	unsigned long count = vma_pages(vma);
	struct tbtrunk_pool *pool;
	int ret;

	if (vma->vm_pgoff % stride || vma->vm_pgoff / stride > TBTRUNK_MAX_POOLS)
		return -EINVAL;

	scoped_guard(rcu) {
		pool = tbtrunk_mapper_find(&session->mapper, vma->vm_pgoff / stride);
		if (!pool || !pool->mappable || count > pool->nr_pages ||
		    !kref_get_unless_zero(&pool->kref))
			return -EINVAL;
	}

	ret = vm_insert_pages(vma, vma->vm_start, pool->pages, &count);
	if (ret) {
		tbtrunk_pool_put(pool);
		return ret;
	}

	vma->vm_private_data = pool;
	vma->vm_ops = &tbtrunk_vm_ops;
	return 0;
}

/* GPU drivers refuse VM_IO and VM_PFNMAP, so this inserts ordinary pages */
int tbtrunk_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct tbtrunk_file *tf = file->private_data;

	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	if (READ_ONCE(tf->session->mode) == TBTRUNK_MODE_BYTES)
		return -EBUSY;

	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	if (vma->vm_pgoff != TBTRUNK_STATUS_OFFSET)
		return tbtrunk_mmap_pool(tf->session, vma);

	if (vma_pages(vma) != 1)
		return -EINVAL;

	/* amdgpu takes only writable memory. The driver never reads this page. */
	return vm_insert_page(vma, vma->vm_start, virt_to_page(tf->session->status));
}
