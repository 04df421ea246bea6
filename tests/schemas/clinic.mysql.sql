CREATE TABLE teams (id integer PRIMARY KEY, kind varchar(12) NOT NULL, leader integer NOT NULL);
CREATE TABLE staff (
    id integer PRIMARY KEY,
    team integer NOT NULL,
    login varchar(12) NOT NULL UNIQUE,
    pass_digest varchar(60) NOT NULL,
    salary decimal(8, 2) NOT NULL CHECK (salary BETWEEN 1000 AND 9000),
    FOREIGN KEY (team) REFERENCES teams (id)
);
ALTER TABLE teams ADD FOREIGN KEY (leader) REFERENCES staff (id);
CREATE TABLE patients (
    id bigint unsigned AUTO_INCREMENT PRIMARY KEY,
    vorname varchar(20) NOT NULL,
    nachname varchar(20) NOT NULL,
    shown varchar(41) AS (concat(vorname, ' ', nachname)) STORED,
    slug varchar(50),
    email varchar(60) NOT NULL UNIQUE CHECK (email LIKE '%@%'),
    ssn char(11),
    lat double,
    tier enum('basic', 'plus') NOT NULL DEFAULT 'basic' COMMENT 'What they pay for',
    is_active boolean NOT NULL DEFAULT true,
    created_at timestamp NOT NULL DEFAULT current_timestamp,
    touched integer NOT NULL DEFAULT 0,
    KEY patients_active (is_active, vorname(4)),
    FULLTEXT KEY patients_names (nachname)
) COMMENT 'Those who''ve been seen';
CREATE TABLE visits (
    id integer AUTO_INCREMENT PRIMARY KEY,
    patient bigint unsigned NOT NULL,
    yr year NOT NULL,
    remark text,
    KEY visits_patient (patient),
    FOREIGN KEY (patient) REFERENCES patients (id) ON DELETE CASCADE
);
CREATE TABLE attributes (
    patient bigint unsigned,
    k varchar(20),
    v varchar(60),
    PRIMARY KEY (patient, k),
    FOREIGN KEY (patient) REFERENCES patients (id)
);
CREATE TABLE trail (patient integer NOT NULL) PARTITION BY HASH (patient) PARTITIONS 2;
CREATE TABLE schema_migrations (version varchar(20) PRIMARY KEY);

CREATE FUNCTION visit_count(who integer) RETURNS bigint READS SQL DATA
    RETURN (SELECT count(*) FROM visits WHERE patient = who);
CREATE PROCEDURE forget(who integer) BEGIN DELETE FROM attributes WHERE patient = who; END;
CREATE TRIGGER record_patient AFTER INSERT ON patients FOR EACH ROW INSERT INTO trail VALUES (new.id);
CREATE VIEW regulars AS SELECT id, email, visit_count(id) AS visits FROM patients;
CREATE VIEW keen AS SELECT id FROM regulars WHERE visits > 1;
