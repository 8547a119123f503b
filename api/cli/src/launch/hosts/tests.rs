use super::*;

fn dealt(list: HostList, ranks: Option<usize>) -> Result<String, String> {
    let show = |(Host { name, user, port }, ranks): (Host, usize)| {
        let user = user.map_or(String::new(), |user| user + "@");
        format!("{user}{name}{}={ranks}", port.map_or(String::new(), |port| format!("/{port}")))
    };
    Ok(list.deal(ranks)?.into_iter().map(show).collect::<Vec<_>>().join(" "))
}

fn file(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    dealt(HostList::decode(bytes.as_ref())?, None)
}

#[test]
fn every_dialect_and_way_of_saving_gives_the_same_hosts() {
    for text in [
        "a:2\nb\n",
        "a slots=2\nb slots=1",
        "a slots=2 max_slots=8\nb max-slots=1\n",
        "a\tSLOTS = 2\nb : 1\n",
        "a:2 ifhn=a-ib binding=user:0,1\nb:1\n",
        "a cpu=2\nb count=1\nc slots=0\n",
        "a 2\nb 1\n",
        "a\nb\nA\n",
        "\u{feff}# rack 1\r\n\r\n  a:2  # fast\r\n\u{feff}b#slow\r\n#c:4\r\n",
        "a:2\rb\r",
        "a\u{a0}slots=2\nb\n",
    ] {
        assert_eq!(file(text).as_deref(), Ok("a=2 b=1"), "{text:?}");
    }
    assert_eq!(file(b"a:2 # caf\xe9\nb").as_deref(), Ok("a=2 b=1"));
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16: Vec<_> = "\u{feff}a:2\r\nb\r\n".encode_utf16().flat_map(bytes).collect();
        assert_eq!(file(utf16).as_deref(), Ok("a=2 b=1"));
    }
}

#[test]
fn addresses_users_and_ports_are_told_from_slots() {
    let text = "[fd00::1]:2\nfd00::1:2\nfd00:: 3\nfe80::1%eth0 slots=4\nann@[::1]\n10.0.0.1:5 user=bo port=22";
    assert_eq!(
        file(text).unwrap(),
        "fd00::1=2 fd00::1:2=1 fd00::=3 fe80::1%eth0=4 ann@::1=1 bo@10.0.0.1/22=5"
    );
}

#[test]
fn a_bad_line_is_named_with_its_fault() {
    for (line, fault) in [
        ("b:four", "\"four\" is not a number of slots"),
        ("b:", "\"\" is not a number of slots"),
        ("b slots=-1", "\"-1\" is not a number of slots"),
        ("b:99999999999999999999", "not a number of slots"),
        ("b:2 slots=2", "a second number of slots"),
        ("b slots=4 max_slots=2", "exceed max_slots"),
        ("b slot=4", "cannot understand \"slot=4\""),
        ("b c", "cannot understand \"c\""),
        ("b port=0", "not a port"),
        ("b,c", "not a host name"),
        ("b[1-4]", "not a host name"),
        ("b:2:ib0", "write HOST:N"),
        ("-v", "not a host name"),
        ("[-v]:2", "not a host name"),
        ("ann@-v", "not a host name"),
        ("-v@b", "not a user name"),
        ("b user=-v", "not a user name"),
        ("$HOME", "not a host name"),
        ("fe80::1%$HOME", "not a host name"),
    ] {
        let error = file(format!("a\r\n\r\n{line}\r\n")).unwrap_err();
        assert!(error.starts_with("line 3: ") && error.contains(fault), "{line}: {error}");
    }
    assert!(file("# none\n").unwrap_err().contains("no host"));
    assert!(HostList::read(Path::new("/dev/zero")).unwrap_err().contains("longer than"));
}

#[test]
fn ranks_fill_slots_in_order_or_spread_over_bare_names() {
    let deal = |text, ranks| dealt(HostList::parse(text).unwrap(), ranks);
    assert_eq!(deal("a:4, b:4,c:4,", Some(6)).unwrap(), "a=4 b=2");
    assert_eq!(deal("a,b,c", Some(2)).unwrap(), "a=1 b=1");
    assert_eq!(deal("a,b,c", Some(8)).unwrap(), "a=3 b=3 c=2");
    assert!(deal("a:1,b:1", Some(3)).unwrap_err().contains("only 2 slots"));
    assert!(deal("a,a,b", Some(4)).unwrap_err().contains("only 3 slots"));
    assert!(deal("a:4096,b", None).unwrap_err().contains("at most 4096 ranks"));
}
