/* SPDX-License-Identifier: GPL-2.0-only */
/* Shorthand for json-c */

#ifndef CLI_JSON_H
#define CLI_JSON_H

#include <json_object.h>

#include "cli.h"

/* An empty string becomes null */
static inline void put_string(struct json_object *to, const char *key, const char *value)
{
	json_object_object_add(to, key, *value ? json_object_new_string(value) : NULL);
}

static inline void put_number(struct json_object *to, const char *key, __u64 value)
{
	json_object_object_add(to, key, json_object_new_int64(value));
}

static inline void put_real(struct json_object *to, const char *key, double value)
{
	json_object_object_add(to, key, json_object_new_double_s(value, text("%.6g", value)));
}

static inline void put_bool(struct json_object *to, const char *key, bool value)
{
	json_object_object_add(to, key, json_object_new_boolean(value));
}

static inline struct json_object *put_array(struct json_object *to, const char *key)
{
	struct json_object *array = json_object_new_array();

	json_object_object_add(to, key, array);
	return array;
}

static inline struct json_object *append_object(struct json_object *array)
{
	struct json_object *object = json_object_new_object();

	json_object_array_add(array, object);
	return object;
}

/* Prints it on one line, and frees it */
static inline void print_json(struct json_object *root)
{
	puts(json_object_to_json_string_ext(root, JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(root);
}

#endif
