//! Who owns memory, and when. Two threads form each group, and rank 1 holds rank 0's work up.

#![allow(unsafe_code)]

use std::sync::{Arc, mpsc};

use ringfold_engine::reduce::DType;
use ringfold_engine::{Collective, Errand, Span};

use crate::{Call, Error, ErrorKind, GradientOptions, Group, Op, Options, Result, Tensor};

/// Rank 1 runs only once rank 0 has called the function that it is given.
fn pair(
    name: &str,
    first: impl FnOnce(&mut Group, &dyn Fn()),
    second: impl FnOnce(&mut Group) + Send,
) {
    let place = format!("unix:{name}-{}", std::process::id());
    let options = Options::new().size(2).coordinator(place).secret("test").set("timeout", "20s");
    let join = |rank| crate::init_with(&options.clone().rank(rank)).unwrap();
    let (release, released) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let group = &mut join(1);
            released.recv().unwrap();
            second(group);
        });
        first(&mut join(0), &move || release.send(()).unwrap());
    });
}

#[track_caller]
fn assert_refused<T, E: Into<Error>>(outcome: Result<T, E>, text: &str) {
    let error = outcome.err().expect("it was accepted").into();
    assert!(
        error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(text),
        "{error}"
    );
}

#[test]
fn a_dropped_request_keeps_its_memory_until_the_call_ends() {
    let first = |group: &mut Group, release: &dyn Fn()| {
        let input: Arc<[i32]> = Arc::new([1, 2]);
        let call = Call::allreduce_into(Arc::clone(&input), vec![0; 2], Op::Sum);
        drop(group.start(call).unwrap());
        assert_eq!(Arc::strong_count(&input), 2);
        release();
        group.barrier().unwrap();
        assert_eq!(Arc::strong_count(&input), 1);
    };
    pair("dropped-request", first, |group| {
        let mut data = [10, 20];
        group.run(Call::allreduce(&mut data, Op::Sum)).and_then(|()| group.barrier()).unwrap();
        assert_eq!(data, [11, 22]);
    });
}

#[test]
fn a_failed_request_gives_its_memory_back() {
    let first = |group: &mut Group, release: &dyn Fn()| {
        let request = group.start(Call::all_gather(vec![7u8], vec![0; 2])).unwrap();
        assert!(!request.test());
        release();
        let failure = request.wait().unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::PeerLost);
        assert_eq!((failure.memory.0, failure.memory.1.len()), (vec![7], 2));
    };
    pair("failed-request", first, |_| {});
}

#[test]
fn bytes_that_are_no_bool_are_made_valid() {
    let first = |group: &mut Group, release: &dyn Fn()| {
        release();
        let (mut run, mut fetched) = ([false; 2], [false; 2]);
        group.run(Call::receive(&mut run, 1)).unwrap();
        let started = group.start(Call::receive(vec![false; 2], 1)).unwrap().wait().unwrap();
        group.fetch(1, "flags", &mut fetched).and_then(|_| group.barrier()).unwrap();
        for flags in [&run[..], &started, &fetched] {
            // SAFETY: a bool is one byte.
            assert_eq!(unsafe { flags.as_ptr().cast::<[u8; 2]>().read() }, [0, 1]);
        }
    };
    pair("bools", first, |group| {
        let mut bytes = [0, 6];
        // SAFETY: the bytes are ours.
        unsafe { group.engine.publish("flags", DType::Bool, &bytes[..]) }.unwrap();
        let input = Span { data: bytes.as_mut_ptr(), count: 2 };
        let send = Errand::new(Collective::Send(0), DType::Bool, input, Span::NONE);
        // SAFETY: the bytes are ours.
        (0..2).for_each(|_| unsafe { group.engine.run(&send) }.unwrap());
        group.barrier().unwrap();
    });
}

#[test]
fn a_tensor_in_flight_is_out_of_reach_and_outlives_its_handle() {
    let make = |group: &mut Group| {
        group.gradient_set(&[Tensor::new::<i32>("bias", 2)], &GradientOptions::new()).unwrap()
    };
    let first = |group: &mut Group, release: &dyn Fn()| {
        let set = make(group);
        let mut bias = set.gradient::<i32>(0).unwrap();
        bias.attach(vec![1, 2]).unwrap();
        bias.ready().unwrap();
        drop(bias);
        let mut bias = set.gradient::<i32>(0).unwrap();
        drop(set);
        assert_refused(bias.data(), "in flight");
        assert_refused(bias.detach::<Vec<i32>>(), "in flight");
        release();
        assert_eq!(bias.wait().unwrap(), [11, 22]);
        assert_eq!(bias.detach::<Vec<i32>>().unwrap(), [11, 22]);
        assert_eq!(bias.data().unwrap(), [0, 0]);
    };
    pair("in-flight", first, |group| {
        let mut bias = make(group).gradient::<i32>(0).unwrap();
        bias.add(&[10, 20]).unwrap();
        assert_eq!(bias.wait().unwrap(), [11, 22]);
    });
}

#[test]
fn handles_refuse_what_would_alias_or_overrun() {
    let mut group = crate::init_with(&Options::new().size(1)).unwrap();
    let tensors = [Tensor::new::<f32>("bias", 2), Tensor::new::<f64>("gain", 0)];
    let options = GradientOptions::new().uneven(true);
    let [set, other] = [(); 2].map(|()| group.gradient_set(&tensors, &options).unwrap());
    assert_refused(set.gradient::<f32>(2), "no tensor 2");
    assert_refused(set.gradient::<u8>(0), "holds f32, not u8");
    let (mut bias, mut gain) = (set.gradient::<f32>(0).unwrap(), set.gradient::<f64>(1).unwrap());
    assert_refused(set.gradient::<f32>(0), "has a handle");
    assert!(gain.data().unwrap().is_empty());

    assert_refused(bias.add(&[0.0]), "2 elements, not 1");
    assert_refused(bias.attach(vec![0.0; 3]), "2 elements, not 3");
    assert_refused(bias.detach::<Vec<f32>>(), "attached");
    bias.attach(vec![1.0, 2.0]).unwrap();
    assert_eq!(bias.attach(vec![3.0, 4.0]).unwrap_err().memory, [3.0, 4.0]);
    assert_refused(bias.detach::<Box<[f32]>>(), "attached");
    assert_eq!(bias.data().unwrap(), [1.0, 2.0]);

    assert_refused(other.idle([&mut bias]), "another set");
    assert_refused(set.idle([&mut bias]), "\"gain\" has a handle");
    drop(gain);
    assert!(!set.idle([&mut bias]).unwrap());
    set.gradient::<f64>(1).unwrap();
}
