# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# The command and the library. The hosts start with two cables, both out, and
# without thunderbolt_stream.

# shellcheck source=lib.sh
. "${0%/*}/lib.sh"
# shellcheck source=setup.sh
. "$HERE/setup.sh"
# shellcheck source=transfer.sh
. "$HERE/transfer.sh"
# shellcheck source=programs.sh
. "$HERE/programs.sh"

check up_loads_the_driver_before_any_cable
check doctor_finds_differing_names
check up_waits_for_the_peer
check a_peers_name_is_only_text
check up_pins_the_cable_for_networking
check up_chooses_the_peer
check up_changes_only_what_is_given
check a_trunk_in_use_is_left_alone
check the_file_can_be_matched_exactly
check a_stray_file_is_named
check status_shows_cables_and_rails
check doctor_names_who_has_the_rings
check doctor_checks_the_iommu_and_the_gpu
check doctor_checks_the_users_rights

for name in any_size pieces posts_ahead one_call_per_exchange pinned_and_imported \
	mistakes poll_and_gather overflow reset close_submits wait_again completions_are_kept \
	finish_makes_room close_waits_for_a_slow_peer close_leaves_an_idle_peer \
	close_drops_completions close_beside_a_child fork_while_mapping two_threads; do
	check library "$name"
done
check example_ping_pong
check example_matmul
check bench_measures_a_trunk
check bench_runs_the_hook_around_the_work
check bench_fits_the_memlock_limit
check bench_refuses_different_options

make_data
for size in 0 1 1044480 1044481 9000000; do
	check moves "$size"
done
check replacing_keeps_the_mode_and_the_link
check pipes_need_no_root
check a_slow_pipe_is_passed_on_at_once
check a_terminal_gets_a_bar_and_the_checksum
check replacing_keeps_the_attributes
check a_terminal_is_asked_first
check a_full_disk_is_reported_to_both "free for 12.0 MiB"
check a_full_disk_is_reported_to_both "No space left" --force
check a_failed_fsync_is_a_failure 1
check a_failed_fsync_is_a_failure 2
check a_command_fails_on A
check a_command_fails_on B
for damage in payload length number last; do
	check damage_is_refused "$damage"
done
check a_bad_chunk_comes_again
check works_with_only_the_node
check the_wrong_partner_is_named
check one_is_killed A
check one_is_killed B
check survives crc
check a_blocked_output_is_no_broken_link
check survives pull controller=1
check survives pull ms=300
check gives_up_without_a_cable

check down_removes_the_trunk
check bench_measures_streams_and_tcp
check doctor_names_streams_and_the_network
