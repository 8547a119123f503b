//! Any body, as the answer to each kind of request.

use super::gateway::{Failure, Replies};
use super::messages::{Authenticate, Follow, Grant, Range, Renew, Request, Transaction};
use crate::fuzz::kit::{Input, assert_presentable};

/// Each line is a reply or a failure that can be shown, and the lines come to an end.
pub(crate) fn replies(input: Input<'_>) {
    read::<Authenticate<'_>>(200, input.0, drop);
    read::<Grant>(200, input.0, drop);
    read::<Renew>(200, input.0, drop);
    read::<Follow>(200, input.0, drop);
    read::<Transaction>(200, input.0, |outcome| drop(outcome.into_last_read()));
    read::<Range>(200, input.0, |found| {
        let bytes = found.kvs.iter().map(|entry| entry.key.0.len() + entry.value.0.len());
        assert!(bytes.sum::<usize>() <= input.0.len());
    });
    let status = [400, 404, 503][input.0.len() % 3];
    read::<Range>(status, input.0, |_| panic!("a reply with the status {status}"));
}

fn read<R: Request>(status: u16, body: &[u8], check: impl Fn(R::Reply)) {
    let mut replies = Replies::<R>::new(status, ureq::Body::builder().data(body));
    for _ in 0..body.split(|&byte| byte == b'\n').count() + 1 {
        let why = match replies.next() {
            Ok(reply) => {
                check(reply);
                continue;
            }
            Err(Failure::Passing(why) | Failure::Unfit(why)) => why,
            Err(Failure::Verdict(outage)) => outage.to_string(),
            Err(Failure::StaleToken | Failure::NoLogin) => return,
            Err(Failure::TimedOut) => panic!("there is no clock here"),
        };
        return assert_presentable(&why);
    }
    panic!("there are more replies than lines");
}
