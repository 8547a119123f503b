//! One suite for every transport: the contract of `src/link.rs`, as seen through a `Channel`.
//!
//! A new transport needs a `Fabric` and one `suite!` line in this file.

#[path = "conformance/channels.rs"]
mod channels;
#[path = "conformance/device.rs"]
mod device;
#[path = "conformance/drive.rs"]
mod drive;
#[path = "conformance/fixture.rs"]
mod fixture;
#[path = "conformance/messages.rs"]
mod messages;
#[path = "conformance/nic.rs"]
mod nic;
#[path = "conformance/placing.rs"]
mod placing;
#[path = "conformance/pressure.rs"]
mod pressure;
#[path = "conformance/waking.rs"]
mod waking;

macro_rules! cases {
    ($fabric:expr, $when:meta; $($file:ident::{$($case:ident),* $(,)?})*) => {$($(
        #[test]
        #[$when]
        fn $case() {
            crate::$file::$case($fabric);
        }
    )*)*};
}

macro_rules! suite {
    ($name:ident, $fabric:expr) => {
        suite!($name, $fabric, cfg(test));
    };
    ($name:ident, $fabric:expr, $when:meta) => {
        mod $name {
            cases! { $fabric, $when;
                messages::{
                    lengths_around_every_limit_arrive_whole_and_in_order,
                    a_peeked_message_stays_until_it_is_released,
                    a_peeked_message_can_still_be_received,
                    a_lent_message_comes_back_as_the_borrower_left_it,
                    a_tag_that_differs_in_any_field_is_an_error,
                    a_wrong_length_is_an_error,
                    messages_flushed_before_a_close_still_arrive,
                }
                pressure::{
                    an_idle_reader_leaves_room_for_the_promised_messages,
                    the_promised_loans_can_be_out_at_once,
                    a_full_link_blocks_within_a_bound_and_loses_nothing,
                    a_borrowed_payload_may_change_once_it_is_reclaimed,
                    a_multicast_with_one_full_link_reaches_nobody,
                    a_multicast_stays_intact_for_its_slowest_reader,
                }
                placing::{
                    results_reach_their_places_and_no_others,
                    nothing_is_written_after_a_cancel,
                }
                channels::{
                    a_stalled_channel_blocks_no_other,
                    more_channels_than_rings_take_turns,
                    channels_on_their_own_threads_do_not_mix,
                }
                waking::{
                    a_message_ends_a_sleep,
                    room_ends_a_sleep,
                    room_made_by_our_own_flush_ends_the_next_sleep,
                    a_waker_ends_a_sleep,
                    a_long_exchange_between_threads_loses_no_message_or_wake,
                }
            }
        }
    };
}

suite!(shm, crate::fixture::SHM);
suite!(tcp, crate::fixture::TCP);
suite!(striped, crate::fixture::STRIPED);
suite!(mixed, crate::fixture::MIXED);
suite!(rdma, crate::fixture::RDMA, ignore = "needs RDMA devices; tests/rdma/run runs it");

// Only in shared memory do channels compete for anything.
cases!(fixture::SHM, cfg(test); channels::{any_number_of_stalled_channels_block_no_other});
