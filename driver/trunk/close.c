// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: what closing the device means
 *
 * Shells and their children hold copies of a file, and close them in any order.
 * So one process alone counts, the one that sent last. Its close() waits for
 * delivery and reports a loss, and if it is killed the peer gets an error. If it
 * just exits, the opener's close() waits in its place. The release then gives
 * the peer end-of-file, whichever process causes it.
 */

#include "file.h"
#include "timeouts.h"

/* The low bits of an exit code are the signal, for all threads of the process */
static void tbtrunk_note_killed(struct tbtrunk_file *tf)
{
	if (tbtrunk_file_is_user(tf) &&
	    (current->flags & PF_EXITING || fatal_signal_pending(current)) &&
	    current->signal->group_exit_code & 0x7f)
		WRITE_ONCE(tf->killed, true);
}

/* No signal could end the wait of a process that is exiting */
static bool tbtrunk_may_wait(struct file *file)
{
	return !(file->f_flags & O_NONBLOCK) && !(current->flags & (PF_EXITING | PF_KTHREAD));
}

/* Whether a signal is pending that does more than stop or continue the process */
static bool tbtrunk_signal_matters(void)
{
	sigset_t set;

	/* Only this task changes its own pointer */
	guard(spinlock_irq)(&rcu_dereference_protected(current->sighand, true)->siglock);
	sigorsets(&set, &current->pending.signal, &current->signal->shared_pending.signal);
	sigandnsets(&set, &set, &current->blocked);
	sigdelsetmask(&set, SIG_KERNEL_STOP_MASK | sigmask(SIGCONT));
	return !sigisemptyset(&set);
}

/*
 * Sleeps until @wait is woken, or for a while. close() cannot be restarted, so
 * it goes on waiting through a stop signal or a suspend. Returns %0 or %-EINTR.
 */
static int tbtrunk_close_sleep(struct wait_queue_entry *wait)
{
	if (!signal_pending(current)) {
		wait_woken(wait, TASK_INTERRUPTIBLE | TASK_FREEZABLE, TBTRUNK_IDLE_TICK);
		return 0;
	}
	if (tbtrunk_signal_matters())
		return -EINTR;

	wait_woken(wait, TASK_KILLABLE | TASK_FREEZABLE, TBTRUNK_TICK);
	return 0;
}

/* Whether the peer waits for this file to take data. It may not read before that. */
static bool tbtrunk_peer_waits(struct tbtrunk_session *session)
{
	return READ_ONCE(session->state) == TBTRUNK_SESSION_CONNECTED &&
	       READ_ONCE(session->partner.blocked) && !READ_ONCE(session->no_read);
}

/* Grows whenever data arrives on either host */
static u64 tbtrunk_moved(struct tbtrunk_session *session)
{
	struct tbtrunk_snapshot tx, rx;

	tbtrunk_queue_snapshot(&session->queues[TBTRUNK_TX], &tx);
	tbtrunk_queue_snapshot(&session->queues[TBTRUNK_RX], &rx);
	return tx.received + rx.received;
}

static int tbtrunk_wait_delivered(struct tbtrunk_session *session)
{
	struct tbtrunk_queue *tx = &session->queues[TBTRUNK_TX];
	u32 restarts = tbtrunk_session_restarts(session);
	u64 slots = tbtrunk_tx_flush(tx), moved = 0;
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	unsigned long since = jiffies;
	int ret;

	add_wait_queue(&tx->wait, &wait);
	while (!(ret = tbtrunk_session_arrived(session, restarts, slots))) {
		u64 now = tbtrunk_moved(session);

		if (now != moved || !tbtrunk_peer_waits(session))
			since = jiffies;
		moved = now;

		ret = time_after(jiffies, since + TBTRUNK_DEADLOCK) ? -EDEADLK :
								      tbtrunk_close_sleep(&wait);
		if (ret)
			break;
	}
	remove_wait_queue(&tx->wait, &wait);
	return min(ret, 0);
}

static bool tbtrunk_answers_for_data(struct tbtrunk_file *tf)
{
	if (tbtrunk_file_is_user(tf))
		return true;
	return tf->opener == task_tgid(current) && READ_ONCE(tf->exited) && !READ_ONCE(tf->killed);
}

/* close() is the last chance to tell a writer that its data was lost */
int tbtrunk_flush(struct file *file, fl_owner_t id)
{
	struct tbtrunk_file *tf = file->private_data;
	int ret = 0;

	if (tbtrunk_answers_for_data(tf) && READ_ONCE(tf->wrote) && tbtrunk_may_wait(file) &&
	    READ_ONCE(tf->session->mode) == TBTRUNK_MODE_BYTES)
		ret = tbtrunk_wait_delivered(tf->session);

	tbtrunk_note_killed(tf);
	if (tbtrunk_file_is_user(tf) && current->flags & PF_EXITING)
		WRITE_ONCE(tf->exited, true);
	return ret;
}

static int tbtrunk_wait_met(struct tbtrunk_session *session)
{
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	int ret = 0;

	add_wait_queue(&session->owner.wait, &wait);
	while (!ret && !tbtrunk_session_met(session))
		ret = tbtrunk_close_sleep(&wait);
	remove_wait_queue(&session->owner.wait, &wait);
	return ret;
}

/* Decides what the peer is to see, now that the file is being released */
enum tbtrunk_parting tbtrunk_file_parting(struct file *file)
{
	struct tbtrunk_file *tf = file->private_data;
	enum tbtrunk_parting parting;

	/* For a file that could only write, even no data is news for the peer */
	if (file->f_mode & FMODE_READ || tf->wrote || tf->killed)
		parting = TBTRUNK_PART_CLOSE;
	else if (file->f_flags & O_NONBLOCK ||
		 (tbtrunk_may_wait(file) && tbtrunk_wait_met(tf->session)))
		parting = TBTRUNK_PART_HASTY;
	else
		parting = TBTRUNK_PART_PATIENT;

	tbtrunk_note_killed(tf);
	return tf->killed ? TBTRUNK_PART_ABORT : parting;
}
