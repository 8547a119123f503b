//! Where an etcd cluster is, and what lets us into it.

use std::fmt;
use std::fs::File;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use ringfold_transport::control::Secret;

use super::coordinator::{host_and_port, is_host_name};
use super::{Setter, Settings, put, secret};

const MEMBERS_MAX: usize = 16;
const PREFIX_BYTES_MAX: usize = 200;

pub(super) const SETTINGS: &[(&str, Setter)] = &[
    ("etcd_ca", |to, text| put(&mut to.etcd.ca, Ok(text.into()))),
    ("etcd_cert", |to, text| put(&mut to.etcd.cert, Ok(text.into()))),
    ("etcd_key", |to, text| put(&mut to.etcd.key, Ok(text.into()))),
    ("etcd_user", |to, text| put(&mut to.etcd.user, Ok(text.into()))),
    ("etcd_password", |to, text| put(&mut to.etcd.password, Ok(Secret::new(text.into())))),
    ("etcd_password_file", |to, text| put(&mut to.etcd.password_file, Ok(text.into()))),
];

/// An etcd cluster, and a job's place in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Etcd {
    pub(crate) uses_tls: bool,
    pub(crate) members: Vec<EtcdMember>,
    /// As written, from its first slash on, and with none at the end.
    pub(crate) prefix: Option<String>,
    /// None if the address came from a flag, and so not with the other settings.
    pub(super) credentials: Option<Credentials>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EtcdMember {
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// The files are read for each session, so that they can be renewed under a running job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub(crate) ca: Option<PathBuf>,
    pub(crate) cert: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    user: Option<String>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
}

impl Etcd {
    /// `None` if the text does not begin as an etcd address does.
    pub(super) fn parse(text: &str) -> Option<Result<Self, String>> {
        let (uses_tls, rest) = match text.split_once("://")? {
            ("etcd", rest) => (false, rest),
            ("etcds", rest) => (true, rest),
            _ => return None,
        };
        if rest.contains('@') {
            return Some(Err(
                "expected no @; set RINGFOLD_ETCD_USER and RINGFOLD_ETCD_PASSWORD".into()
            ));
        }
        let (members, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let prefix = prefix.trim_end_matches(|c: char| c == '/' || c.is_whitespace());
        if prefix.len() > PREFIX_BYTES_MAX || prefix.contains(char::is_control) {
            return Some(Err(format!(
                "expected a prefix of at most {PREFIX_BYTES_MAX} printable bytes"
            )));
        }
        let prefix = (!prefix.is_empty()).then(|| prefix.into());
        let members: Option<Vec<_>> = members.split(',').map(EtcdMember::parse).collect();
        Some(match members.filter(|members| members.len() <= MEMBERS_MAX) {
            Some(members) => Ok(Self { uses_tls, members, prefix, credentials: None }),
            None => Err(format!(
                "expected etcd://HOST:PORT[,HOST:PORT...][/PREFIX] with up to {MEMBERS_MAX} members, or etcds:// for TLS"
            )),
        })
    }

    pub(crate) fn credentials(&self) -> Result<Credentials, String> {
        let from_environment = || Settings::load(&[]).map(|settings| settings.etcd);
        self.credentials
            .clone()
            .map_or_else(from_environment, Ok)
            .map_err(|error| error.to_string())
    }
}

impl EtcdMember {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = host_and_port(text.trim())?;
        (is_host_name(&host) || host.parse::<Ipv6Addr>().is_ok()).then_some(Self { host, port })
    }
}

impl Credentials {
    /// The user and the password, if etcd is to be given any.
    pub(crate) fn login(&self) -> Result<Option<(String, Secret)>, String> {
        let password = match (&self.password, &self.password_file) {
            (None, Some(path)) => {
                Some(File::open(path).and_then(secret::read).map_err(|error| {
                    format!("cannot use RINGFOLD_ETCD_PASSWORD_FILE {}: {error}", path.display())
                })?)
            }
            (password, _) => password.clone(),
        };
        match (self.user.clone(), password) {
            (Some(user), Some(password)) => Ok(Some((user, password))),
            (None, None) => Ok(None),
            _ => Err("RINGFOLD_ETCD_USER and RINGFOLD_ETCD_PASSWORD must be set together".into()),
        }
    }
}

impl fmt::Display for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.uses_tls { "etcds" } else { "etcd" };
        let members: Vec<_> = self.members.iter().map(EtcdMember::to_string).collect();
        write!(f, "{scheme}://{}{}", members.join(","), self.prefix.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for EtcdMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::{Coordinator, Settings};

    #[test]
    fn an_address_reads_back_as_it_was_written() {
        for text in ["etcd://a:1", "etcds://a.b:2379,[::1]:2,10.0.0.1:3/team/job 7"] {
            assert_eq!(text.parse::<Coordinator>().unwrap().to_string(), text);
        }
        assert_eq!(" etcd://a:1, b:2/x/ ".parse::<Coordinator>(), "etcd://a:1,b:2/x".parse());
    }

    #[test]
    fn a_bad_address_is_refused_with_the_accepted_form() {
        let many = format!("etcd://{}", ["a:1"; 17].join(","));
        for text in ["etcd://", "etcd://a", "etcd://a:1,", "etcd://a?b:1", "etcd://a:0/x", &many] {
            assert!(text.parse::<Coordinator>().unwrap_err().contains("[/PREFIX]"), "{text}");
        }
    }

    #[test]
    fn a_password_is_never_shown() {
        let load = |name: &str, text: &str| Settings::load(&[(name.into(), text.into())]);
        assert!(!format!("{:?}", load("etcd_password", "hush").unwrap()).contains("hush"));
        let message = load("coordinator", "etcd://me:hush@a:1").unwrap_err().to_string();
        assert!(message.contains("RINGFOLD_ETCD_USER") && !message.contains("hush"), "{message}");
    }
}
