-- A store in format 1. Every later release must open it, so it is never edited.
BEGIN TRANSACTION;
CREATE TABLE ranwatt_cells (
	cell_id TEXT NOT NULL,
	setup BLOB,
	replica TEXT,
	attached BOOLEAN,
	goal JSON,
	paused BOOLEAN,
	PRIMARY KEY (cell_id)
);
INSERT INTO "ranwatt_cells" VALUES('cell',X'0A0463656C6C12580A1800000000000018C000000000000008C00000000000000000120308101C1A189A9999999999C93F333333333333E33F000000000000F03F22030810172A189A9999999999C93F333333333333E33F000000000000F03F18E8075A0372756E','host/000000',0,'{"policy": "bp", "delta": 0.5, "cost_curve": [[10, 0], [14, 4]]}',1);
CREATE TABLE ranwatt_periods (
	id INTEGER NOT NULL,
	cell_id TEXT NOT NULL,
	run_id TEXT NOT NULL,
	sequence BIGINT,
	end_unix_ms BIGINT,
	duration_ms BIGINT,
	tx_power_db DOUBLE,
	dl_mcs BIGINT,
	dl_airtime DOUBLE,
	ul_mcs BIGINT,
	ul_airtime DOUBLE,
	dl_cqi_mean DOUBLE,
	dl_cqi_variance DOUBLE,
	dl_arrivals_bps DOUBLE,
	dl_throughput_bps DOUBLE,
	dl_backlog_bits BIGINT,
	dl_arrivals_admitted_only BOOLEAN,
	dl_cqi_worst DOUBLE,
	dl_airtime_used DOUBLE,
	dl_mcs_used DOUBLE,
	ul_cqi_mean DOUBLE,
	ul_cqi_variance DOUBLE,
	ul_arrivals_bps DOUBLE,
	ul_throughput_bps DOUBLE,
	ul_backlog_bits BIGINT,
	ul_arrivals_admitted_only BOOLEAN,
	ul_cqi_worst DOUBLE,
	ul_airtime_used DOUBLE,
	ul_mcs_used DOUBLE,
	power_w DOUBLE,
	modelled_power_w DOUBLE,
	ue_count BIGINT,
	rejected TEXT,
	regime TEXT,
	trial_group BIGINT,
	policy TEXT,
	power_cap_w DOUBLE,
	asked_tx_power_db DOUBLE,
	asked_dl_mcs BIGINT,
	asked_dl_airtime DOUBLE,
	asked_ul_mcs BIGINT,
	asked_ul_airtime DOUBLE,
	mode TEXT,
	reason TEXT,
	predicted_power_w DOUBLE,
	predicted_power_std_w DOUBLE,
	predicted_dl_throughput_bps DOUBLE,
	predicted_dl_throughput_std_bps DOUBLE,
	predicted_ul_throughput_bps DOUBLE,
	predicted_ul_throughput_std_bps DOUBLE,
	safe_share DOUBLE,
	cap_unreachable BOOLEAN,
	received_unix_ms BIGINT,
	period_ms BIGINT,
	prbs BIGINT,
	dl_peak_bps DOUBLE,
	ul_peak_bps DOUBLE,
	power_excludes_radio BOOLEAN,
	PRIMARY KEY (id),
	CONSTRAINT ranwatt_periods_once UNIQUE (cell_id, run_id, sequence)
);
INSERT INTO "ranwatt_periods" VALUES(1,'cell','run',1,NULL,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5.13436424411240126958e+06,5.13436424411240126958e+06,NULL,0,NULL,3.36370823120571371678e-01,NULL,13.0,0.5,2.84743373693723278109e+06,2.84743373693723278109e+06,NULL,0,NULL,2.10360057397845218174e-01,NULL,12.5,NULL,2,NULL,'controlled',NULL,'save',NULL,-3.0,16,0.6,16,0.6,'exploit','as ever',13.0,0.25,5500000.0,100000.0,NULL,NULL,0.5,0,1798704778078,1000,NULL,NULL,NULL,0);
INSERT INTO "ranwatt_periods" VALUES(2,'cell','run',2,NULL,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5956034.27188925,5956034.27188925,NULL,0,NULL,3.90201406701339736926e-01,NULL,13.0,0.5,2.94782748705934919417e+06,2.94782748705934919417e+06,NULL,0,NULL,2.17776853358403466032e-01,NULL,NULL,NULL,2,'power_w=-1.0','controlled',NULL,'save',NULL,-3.0,16,0.6,16,0.6,'exploit','as ever',13.0,0.25,5500000.0,100000.0,NULL,NULL,0.5,0,1798704778078,1000,NULL,NULL,NULL,0);
CREATE TABLE ranwatt_version (
	version INTEGER NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "ranwatt_version" VALUES(1);
CREATE INDEX ranwatt_periods_by_cell ON ranwatt_periods (cell_id, id);
COMMIT;
