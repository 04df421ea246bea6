PRAGMA user_version = 7;
CREATE TABLE teams (id integer PRIMARY KEY, kind varchar(12) NOT NULL, leader integer NOT NULL REFERENCES staff);
CREATE TABLE staff (
    id integer PRIMARY KEY,
    team integer NOT NULL REFERENCES teams,
    login varchar(12) NOT NULL UNIQUE,
    pass_digest varchar(60) NOT NULL,
    salary decimal(8, 2) NOT NULL CHECK (salary BETWEEN 1000 AND 9000)
);
CREATE TABLE patients (
    id integer PRIMARY KEY AUTOINCREMENT,
    vorname varchar(20) NOT NULL,
    nachname varchar(20) NOT NULL,
    shown text AS (vorname || ' ' || nachname) STORED,
    slug varchar(50),
    email varchar(60) COLLATE nocase NOT NULL UNIQUE CHECK (email LIKE '%@%'),
    ssn char(11),
    lat real,
    tier text NOT NULL DEFAULT 'basic' CHECK (tier IN ('basic', 'plus')), -- What they pay for
    is_active boolean NOT NULL DEFAULT 1,
    created_at datetime NOT NULL DEFAULT current_timestamp,
    touched integer NOT NULL DEFAULT 0
);
CREATE INDEX patients_active ON patients (lower(vorname)) WHERE is_active;
CREATE VIRTUAL TABLE patients_names USING fts5(nachname, content = 'patients', content_rowid = 'id');
CREATE TABLE visits (
    id integer PRIMARY KEY,
    patient integer NOT NULL REFERENCES patients ON DELETE CASCADE,
    yr integer NOT NULL,
    remark text
) STRICT;
CREATE INDEX visits_patient ON visits (patient);
CREATE TABLE attributes (patient integer REFERENCES patients, k varchar(20), v varchar(60), PRIMARY KEY (patient, k))
    WITHOUT ROWID;
CREATE TABLE trail (patient integer NOT NULL);
CREATE TABLE schema_migrations (version varchar(20) PRIMARY KEY);

CREATE TRIGGER record_patient AFTER INSERT ON patients BEGIN INSERT INTO trail VALUES (new.id); END;
CREATE VIEW regulars AS SELECT id, email, (SELECT count(*) FROM visits WHERE patient = patients.id) AS visits FROM patients;
CREATE VIEW keen AS SELECT id FROM regulars WHERE visits > 1;
