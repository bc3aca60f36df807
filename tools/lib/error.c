// SPDX-License-Identifier: MIT
/* Errors in words */

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "private.h"

static __thread char text[REASON_SIZE];
static __thread const char *reason = "no error";

int tbs_fail(int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	reason = text;
	return error;
}

int tbs_fail_plain(int error)
{
	reason = tbstream_strerror(error);
	return error;
}

const char *tbstream_reason(void)
{
	return reason;
}

const char *tbstream_strerror(int error)
{
	switch (-error) {
	case EPIPE:
		return "the peer closed the trunk";
	case ECONNRESET:
		return "the peer was killed, or gave up the connection";
	case ENOLINK:
		return "a cable was pulled, or a host was suspended";
	case EIO:
		return "a frame was lost or damaged, or a rail stopped";
	case ETIMEDOUT:
		return "the peer stopped answering";
	case EMSGSIZE:
		return "a message did not have the size that its receiver expected";
	case EPROTO:
		return "the peer broke the protocol";
	case ENETDOWN:
		return "the trunk is down on this host";
	case ECANCELED:
		return "the connection was reset on this host";
	case ETIME:
		return "the time ran out";
	case EAGAIN:
		return "too many operations are outstanding";
	default:
		return strerror(-error);
	}
}
