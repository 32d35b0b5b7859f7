//! A real OpenLDAP server.

use std::process::{Child, Command};

use tempfile::TempDir;

use super::{eventually, free_address, installed, output_of, pki};

/// Like Active Directory, it takes a name with no password for an anonymous bind.
const SETTINGS: &str = "
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
moduleload memberof
TLSCertificateFile tls.pem
TLSCertificateKeyFile tls.pem
allow bind_anon_dn
database mdb
suffix dc=example,dc=com
directory .
access to attrs=userPassword by anonymous auth
access to * by * read
";

pub struct Directory {
    pub plain: String,
    pub secure: String,
    pub folder: TempDir,
    server: Child,
}

impl Directory {
    /// Each user's password is "NAME's password".
    pub async fn start() -> Option<Self> {
        let (slapd, folder) = (installed("/usr/sbin/slapd".into())?, TempDir::new().unwrap());
        let mut entries = "dn: dc=example,dc=com\nobjectClass: domain\ndc: example\n\n\
            dn: cn=support,dc=example,dc=com\nobjectClass: groupOfNames\ncn: support\nmember: uid=cy\\, jr (*),dc=example,dc=com\n"
            .to_owned();
        for (name, group) in [
            ("ann", "Platform"),
            ("bob", "analysts"),
            ("cy, jr (*)", "none"),
            ("eve", "none"),
            ("segue", "none"),
        ] {
            entries += &format!(
                "\ndn: uid={},dc=example,dc=com\nobjectClass: inetOrgPerson\nuid: {name}\ncn: {name}\nsn: {name}\n\
                 userPassword: {name}'s password\nmemberOf: cn={group},dc=example,dc=com\n",
                name.replace(',', "\\,")
            );
        }
        let files = [
            ("slapd.conf", SETTINGS),
            ("entries", &entries),
            ("tls.pem", &pki::issue()),
            ("ca.pem", &pki::CA.pem()),
        ];
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let command = |args: &[&str]| {
            let mut command = Command::new(&slapd);
            command.current_dir(&folder).args(args).args(["-f", "slapd.conf"]);
            command
        };
        output_of(command(&["-T", "add", "-l", "entries"])).await;
        let addresses = [free_address(), free_address()];
        let (plain, secure) = (format!("ldap://{}", addresses[0]), format!("ldaps://{}", addresses[1]));
        let server = command(&["-d", "0", "-h", &format!("{plain} {secure}")]).spawn().unwrap();
        eventually("slapd listens", async || {
            addresses.iter().all(|at| std::net::TcpStream::connect(at).is_ok())
        })
        .await;
        Some(Self { plain, secure, folder, server })
    }

    pub fn ca(&self) -> String {
        format!("ca: '{}'", self.folder.path().join("ca.pem").display())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
