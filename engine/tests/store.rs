//! Hosting the store at a coordinator's address.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};

use ringfold_engine::store::{Secret, Server};

fn host(coordinator: &str) -> Result<Server, ErrorKind> {
    Server::host(&coordinator.parse().unwrap(), Secret::new("s".into()))
        .map_err(|error| error.kind())
}

#[test]
fn a_store_is_hosted_once_and_only_on_its_own_host() {
    // No other test can take the port, as the address is ours.
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let taken = TcpListener::bind(format!("127.{}.{middle}.{low}:0", high + 1)).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_eq!(host(&address).err(), Some(ErrorKind::AddrInUse));
    drop(taken);
    let server = host(&address).unwrap();
    assert_eq!(server.address(), address);
    TcpStream::connect(&address).unwrap();
    assert_eq!(host(&address).err(), Some(ErrorKind::AddrInUse));
    assert_eq!(host("203.0.113.77:29400").err(), Some(ErrorKind::AddrNotAvailable));
}
