//! What the names of tables and columns suggest, in English and the main European languages.
//!
//! Each list has words, or runs of words joined by `_`. A `*` stands for any letters within one word.

use heck::ToSnakeCase;
use pipeline_data::wildcard_match;

use super::category::Category;

/// The first category with a match decides.
const HINTS: [(Category, &str); 22] = [
    (
        Category::Password,
        "*password* *passwd* pass pwd pw passw* passphrase pwhash passhash kennwort mot_de_passe mdp contrasena senha wachtwoord haslo losenord",
    ),
    (
        Category::Secret,
        "*secret* *token* api_key apikey private_key access_key auth_key encryption_key session_key activation_key reset_key \
        public_key salt otp totp nonce cvv cvc pin credential* encrypted *cookie* signature fingerprint backup_codes recovery_code* verification_code \
        confirmation_code reset_code invite_code access_code session_id sessionid jwt security_answer",
    ),
    (Category::Email, "*email* e_mail mail eml courriel correo epost"),
    (Category::Iban, "iban"),
    (
        Category::Card,
        "card cards card_number card_no cardnumber creditcard cc cc_number ccn pan kreditkarte* tarjeta",
    ),
    (
        Category::Ssn,
        "ssn* *ssn ssnumber social_security socialsecurity* socsec* nino national_id national_insurance sozialversicherung* svnr nir nss",
    ),
    (Category::Ip, "ip ips ipv4 ipv6 ipaddress ipaddr remote_addr"),
    (
        Category::Phone,
        "*phone* *telefon* telefoon* tel telno phn ph mobile mobil mob cell fax msisdn handy portable movil celular cellulare gsm whatsapp",
    ),
    (
        Category::City,
        "birth_city birth_town birth_place birthplace place_of_birth geburtsort lieu_de_naissance",
    ),
    (
        Category::BirthDate,
        "dob bday bdate birth* *birth born geburts* geb_datum gebdat naissance ddn nacimiento nascimento nascita geboorte* urodzenia age",
    ),
    (
        Category::LifeEvent,
        "death deceased died dod hire* termination marriage wedding anniversary sterbe* deces",
    ),
    (
        Category::FirstName,
        "first_name first_nm *firstname fname f_name fnm given_name givenname forename middle_name middlename mname nickname \
        vorname prenom primer_nombre voornaam imie fornamn",
    ),
    (
        Category::LastName,
        "last_name last_nm *lastname lname l_name lnm surname family_name familyname maiden_name nachname familienname \
        nom_de_famille apellido* cognome sobrenome apelido achternaam nazwisko efternamn",
    ),
    (
        Category::Coordinate,
        "lat lon lng latitude longitude coord* geo geom geolocation latlng lat_long gps breitengrad langengrad latitud* longitud*",
    ),
    (Category::City, "city town ort stadt wohnort ville ciudad cidade citta woonplaats miasto"),
    (Category::Postcode, "zip zipcode postcode postal* post_code plz postleitzahl cp cep"),
    (Category::Url, "url uri website homepage home_page link avatar referer referrer"),
    (
        Category::Street,
        "street address addr adr adres* address_line strasse str anschrift hausnummer rue calle direccion indirizzo endereco morada straat ulica house_number",
    ),
    (
        Category::Identifier,
        "passport* licence license dl_number taxpayer_id tax_id taxid tax_number fiscal_code tin vat_number vat_id account_number account_no acct_no \
        acct_num bank_account routing_number sort_code mrn nhs_number id_number id_card personal_id personal_number personnummer steuer_id steuernummer \
        *ausweis* kontonummer dni nie nif cpf curp bsn pesel codice_fiscale ahv aadhaar imei mac_address device_id vin plate kennzeichen last4 last_four",
    ),
    (
        Category::UserName,
        "username user_name user_nm uname usr login screen_name handle nick nicename benutzer* utilisateur usuario utente gebruiker* twitter skype github",
    ),
    (
        Category::Pay,
        "salary* salaries sal wage* income bonus compensation pay_rate base_pay net_pay gross_pay annual_pay hourly_rate payroll* payslip* pay_slip pay_slips paycheck* paystub* earnings pension \
        credit_score credit_limit net_worth *gehalt* *lohn* einkommen salaire* revenu salario* sueldo* stipendio salaris wynagrodzenie",
    ),
    (
        Category::Health,
        "diagnos* dx icd* disease* illness medical* medication* medicine drug allerg* symptom* treatment prescription* blood* bmi hiv pregnan* \
        disability maternity smoker diabet* vaccin* sick* gender sex ethnic* race religio* sexual* political nationality citizenship marital* criminal \
        krank* geschlecht konfession maladie sexe enfermedad sexo malattia sesso ziekte geslacht",
    ),
];

const NAMES: &str = "full_name fullname full_nm real_name cardholder holder author contact_person next_of_kin ship_name ansprechpartner";
const NAME_WORDS: &str = "name nm nom nombre nome naam";
const COMPANIES: &str = "company* employer firma arbeitgeber entreprise societe empresa azienda bedrijf";
const PROSE: &str = "note notes comment comments remark* description message body bio memo feedback bemerkung* kommentar* notiz* commentaire* comentario* opmerking*";
const DERIVED: &str = "slug permalink search* fulltext tsv tsvector normalized canonical embedding";

const PEOPLE: &str = "customer* cust client* user* patient* employee* emp person* people contact* member* staff student* doctor* owner* author* actor* \
    recipient* sender* driver* guest* manager* spouse* parent guardian* applicant* subscriber* profile* candidate* billing shipping emergency \
    kunde* mitarbeiter* benutzer* employe* utilisateur* empleado* usuario* utent* klant*";
/// In a table of people, these are about their bodies, and their pay.
const BODY: &str = "weight height gewicht poids";
const EARNINGS: &str = "commission* comm";
/// A column whose name ends so says who did something.
const ACTORS: &str =
    "by user owner creator editor approver reviewer assignee operator agent handler contact manager";
const NOT_ACTORS: &str = "group* sort* order paginate* preferred default";

/// A column whose name ends in one of these words describes personal data rather than holding it, as `email_verified` does.
const ABOUT: &str = "id ids type kind status count verified confirmed enabled disabled required flag at on country state brand format length \
    year month size limit level mode attempts version algorithm algo expires expiry ttl days currency color colour settings";

pub(super) const CODES: &str = "type types kind status state category class currency locale lang language country region province timezone tz zone role roles \
    level tier plan unit uom format mode method provider action event rating color colour size priority severity visibility scope scopes queue version theme \
    channel source platform stage phase mime mimetype brand carrier department courtesy salutation frequency interval period policy strategy protocol \
    direction algorithm features environment error reason service typ art statut estado stato tipo land pays pais wahrung";
pub(super) const IDENTIFIERS: &str = "id ids uuid guid key pk sk fk oid by";
/// An identifier whose name has one of these is another system's, by which that system knows somebody.
pub(super) const OTHER_SYSTEMS: &str = "external* ext remote provider oauth* oidc sso saml ldap stripe paypal braintree facebook google* apple \
    linkedin twitter github discord slack telegram salesforce hubspot zendesk intercom advertising visitor";
/// The key of such a table may be all that it takes to log in.
pub(super) const ACCESS: &str =
    "session* token* secret* key keys credential* invit* nonce* grant* reset* link links";
pub(super) const MEASURES: &str = "count counts counter discount headcount cnt cents amount total sum size bytes qty quantity price cost fee rate ratio score percent* pct avg average duration ms seconds \
    length weight balance value volume views position rank version at time timestamp date epoch limit quota used usage flags mask";
pub(super) const EVENTS: &str = "at on time timestamp create* update* modified changed deleted last order* ship* due start* end* begin* expir* paid pay* release* \
    publish* valid* effective required invoice* deliver* rental return* from to since until booking posted period day week month";

/// The last word of a table that lists things and not people.
const CATALOGUES: &str = "country countries city cities state states province* region* territory territories continent* currency currencies language* locale* \
    timezone* category categories genre* type types status statuses kind kinds role roles permission* product* sku* film* movie* album* track* brand* \
    unit units color* colour* size sizes plan plans feature* department* warehouse* carrier* shipper* courier* method* rate rates zone* holiday* badge* \
    priority priorities reason* licenses catalog* tax taxes addon* ons charge* metric* campaign* privilege* template* integration* provider* \
    service* lander produkt* artikel* kategorie* produit* producto* categoria*";
const LABELS: &str = "name title label code";
const PAPERS: &str = "invoice* order* quote* receipt* credit_note credit_notes document* shipment* ticket*";
const ASSETS: &str = "logo favicon icon stylesheet";
const MIGRATIONS: &str = "*migration* flyway_schema_history schema_version* alembic_version ar_internal_metadata databasechangelog* goose_db_version \
    sequelize_meta sequelizemeta schema_info";
const APPLIED: &str =
    "version* version_num migration* script checksum batch applied* app name key filename id";

pub(super) const VALUES: &str = "value val v wert valeur valor valore waarde";
pub(super) const KEYS: &str =
    "key k name field attribute attr property prop setting option item param parameter";

/// A name as lower-case words between `_`, without accents and without a closing number.
pub(super) struct Name(String);

impl Name {
    pub(super) fn new(name: &str) -> Self {
        let name = deunicode::deunicode(name).to_snake_case();
        let bare = name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '_');
        Self(if name.ends_with("last4") { name } else { bare.to_owned() })
    }

    fn last(&self) -> &str {
        self.0.rsplit('_').next().unwrap_or_default()
    }

    fn has_word(&self, word: &str) -> bool {
        if word.contains('*') {
            return self.0.split('_').any(|own| wildcard_match(word, own));
        }
        let is_whole = |(at, _): (usize, &str)| {
            (at == 0 || self.0[..at].ends_with('_'))
                && self.0[at + word.len()..].chars().next().is_none_or(|next| next == '_')
        };
        self.0.match_indices(word).any(is_whole)
    }

    pub(super) fn is(&self, name: &str) -> bool {
        self.0 == name
    }

    pub(super) fn has(&self, list: &str) -> bool {
        list.split_whitespace().any(|word| self.has_word(word))
    }

    pub(super) fn ends_with(&self, list: &str) -> bool {
        list.split_whitespace().any(|word| wildcard_match(word, self.last()))
    }

    /// Whether it names codes, as `status` and `currency_code` do.
    pub(super) fn is_of_codes(&self) -> bool {
        self.ends_with(CODES) || (self.ends_with("code cd iso") && self.has(CODES))
    }

    /// Whether it names the label of a thing, as `product_name`, `job_title` and an invoice's `number` do.
    pub(super) fn is_of_labels(&self, owner: &Self) -> bool {
        let is_number = self.ends_with("number no nr")
            && (self.has(PAPERS) || (self.0 == self.last() && owner.has(PAPERS)));
        let is_job = self.last() == "title" && (self.has(PEOPLE) || self.has("job") || owner.is_of_people());
        let is_thing = (self.ends_with(LABELS) && self.has(CATALOGUES)) || self.has(ASSETS);
        is_job || is_number || (is_thing && !self.has(PEOPLE) && !owner.is_of_people())
    }

    pub(super) fn is_of_people(&self) -> bool {
        self.ends_with(PEOPLE)
    }

    pub(super) fn is_catalogue(&self) -> bool {
        self.ends_with(CATALOGUES) && (!self.has(PEOPLE) || self.ends_with("type* status* role* categor*"))
    }

    /// Whether a table of this name and these columns lists the migrations that have been applied. An application may also
    /// have a table of its users' migrations.
    pub(super) fn lists_migrations<'a>(&self, mut columns: impl Iterator<Item = &'a str> + Clone) -> bool {
        let is_tied = |column: &str| {
            Self::new(column).0.ends_with("_id") && Self::new(column).has(&format!("{PEOPLE} account*"))
        };
        self.has(MIGRATIONS)
            && !self.has(PEOPLE)
            && !columns.clone().any(is_tied)
            && columns.any(|column| Self::new(column).has(APPLIED))
    }

    /// The category that all the facts in a table of this name have.
    pub(super) fn subject(&self) -> Option<Category> {
        let own = HINTS.iter().filter(|(category, _)| matches!(category, Category::Pay | Category::Health));
        own.into_iter()
            .find(|(_, words)| self.has(words))
            .map(|(category, _)| *category)
            .filter(|_| !self.is_catalogue())
    }

    /// The category that a column's name suggests. `owner` names the table, or the parent of a nested value.
    pub(super) fn category(&self, owner: &Self) -> Option<Category> {
        let (last, is_about) = (self.last(), self.ends_with(ABOUT));
        let hints = |(category, words): &&(Category, &str)| {
            let is_its_own = match category {
                Category::BirthDate | Category::LifeEvent => matches!(last, "at" | "on" | "year"),
                Category::Health => matches!(last, "type" | "status" | "flag" | "level"),
                _ => false,
            };
            words.split_whitespace().any(|word| {
                self.has_word(word)
                    && (!is_about
                        || is_its_own
                        || (word.contains('_') && word.ends_with(last))
                        || word == last)
            })
        };
        if self.has("max_age min_age") {
            return None;
        } else if let Some((category, _)) = HINTS.iter().find(hints) {
            return Some(*category);
        }
        let is_name = self.ends_with(NAME_WORDS)
            && if self.0 == last { owner.is_of_people() } else { self.has(PEOPLE) };
        let is_display_name =
            self.is("display_name") && (owner.is_of_people() || owner.ends_with("account*"));
        let others = [
            (Category::Company, self.has(COMPANIES) && !owner.is_catalogue()),
            (Category::Name, is_name || is_display_name || self.has(NAMES)),
            (Category::UserName, self.ends_with(ACTORS) && !self.has(NOT_ACTORS)),
            (Category::Pay, self.has(EARNINGS) && owner.is_of_people()),
            (Category::Health, self.has(BODY) && owner.is_of_people()),
            (Category::Derived, self.has(DERIVED)),
            (Category::FreeText, self.has(PROSE)),
        ];
        others.into_iter().find(|(_, applies)| *applies && !is_about).map(|(category, _)| category)
    }
}
