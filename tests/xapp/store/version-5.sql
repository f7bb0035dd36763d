BEGIN TRANSACTION;
CREATE TABLE ranwatt_cells (
	cell_id TEXT NOT NULL,
	setup BLOB,
	replica TEXT,
	attached BOOLEAN,
	goal JSON,
	paused BOOLEAN,
	site_id TEXT,
	sleep_order JSON,
	PRIMARY KEY (cell_id)
);
INSERT INTO "ranwatt_cells" VALUES('cell',X'0A0463656C6C12580A1800000000000018C000000000000008C00000000000000000120308101C1A189A9999999999C93F333333333333E33F000000000000F03F22030810172A189A9999999999C93F333333333333E33F000000000000F03F18E80720335A0372756E62047261706C72060A04726F6F66820128081E1208080A1006180320081A0C0A0671616D32353610011802220C0A0671616D32353610011802','host/000000',0,NULL,NULL,'roof',NULL);
INSERT INTO "ranwatt_cells" VALUES('extra',X'0A05657874726112730A1800000000000018C000000000000008C00000000000000000120308101C1A189A9999999999C93F333333333333E33F000000000000F03F22030810172A189A9999999999C93F333333333333E33F000000000000F03F3A190A056177616B6512100000000000000000000000000000F03F18E8075A0372756E720F0A04726F6F66120463656C6C18D00F','host/000000',0,NULL,NULL,'roof','{"awake": false, "until_unix_ms": null}');
CREATE TABLE ranwatt_earlier_setups (
	cell_id TEXT NOT NULL,
	setup BLOB,
	PRIMARY KEY (cell_id)
);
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
	dl_bler DOUBLE,
	dl_delay_ms DOUBLE,
	ul_bler DOUBLE,
	ul_delay_ms DOUBLE,
	processing_peak_share DOUBLE,
	processing_mean_share DOUBLE,
	processing_late_slots BIGINT,
	ruled_by TEXT,
	control_sequence BIGINT,
	power_span_ms BIGINT,
	power_age_ms BIGINT,
	ues_lost BIGINT,
	more JSON,
	rejected TEXT,
	regime TEXT,
	trial_group BIGINT,
	policy TEXT,
	power_cap_w DOUBLE,
	serve_share DOUBLE,
	speed_share DOUBLE,
	slot_share DOUBLE,
	asked_tx_power_db DOUBLE,
	asked_dl_mcs BIGINT,
	asked_dl_airtime DOUBLE,
	asked_ul_mcs BIGINT,
	asked_ul_airtime DOUBLE,
	asked_more JSON,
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
	sleep_rule TEXT,
	received_unix_ms BIGINT,
	period_ms BIGINT,
	prbs BIGINT,
	dl_peak_bps DOUBLE,
	ul_peak_bps DOUBLE,
	nr TEXT,
	power_excludes_radio BOOLEAN,
	meter TEXT,
	simulated BOOLEAN,
	baseline_tx_power_db DOUBLE,
	baseline_dl_mcs BIGINT,
	baseline_dl_airtime DOUBLE,
	baseline_ul_mcs BIGINT,
	baseline_ul_airtime DOUBLE,
	baseline_more JSON,
	site_id TEXT,
	site_period BIGINT,
	covered_by TEXT,
	PRIMARY KEY (id),
	CONSTRAINT ranwatt_periods_once UNIQUE (cell_id, run_id, sequence)
);
INSERT INTO "ranwatt_periods" VALUES(1,'cell','run',1,1790000001000,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5.13436424411240126958e+06,5.13436424411240126958e+06,NULL,0,NULL,3.36370823120571371678e-01,NULL,13.0,0.5,2.84743373693723278109e+06,2.84743373693723278109e+06,NULL,0,NULL,2.10360057397845218174e-01,NULL,1.25726245032799113234e+01,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'controlled',NULL,'save',NULL,0.995,0.9,0.85,-3.0,16,0.6,16,0.6,NULL,'exploit','as ever',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,1790000001005,1000,51,NULL,NULL,'[30,[[10,6,3,8]],["qam256",1,2],["qam256",1,2]]',0,'rapl',0,0.0,28,1.0,23,1.0,NULL,'roof',1790000001005,NULL);
INSERT INTO "ranwatt_periods" VALUES(2,'extra','run',1,1790000001000,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5.13436424411240126958e+06,5.13436424411240126958e+06,NULL,0,NULL,3.36370823120571371678e-01,NULL,13.0,0.5,2.84743373693723278109e+06,2.84743373693723278109e+06,NULL,0,NULL,2.10360057397845218174e-01,NULL,NULL,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"awake": 1.0}',NULL,'controlled',NULL,'save',NULL,0.995,0.9,0.85,-3.0,16,0.6,16,0.6,'{"awake": 1.0}','exploit','as ever',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,'load',1790000001005,1000,NULL,NULL,NULL,NULL,0,NULL,0,0.0,28,1.0,23,1.0,'{"awake": 1.0}','roof',1790000001005,'cell');
INSERT INTO "ranwatt_periods" VALUES(3,'cell','run',2,1790000002000,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5956034.27188925,5956034.27188925,NULL,0,NULL,3.90201406701339736926e-01,NULL,13.0,0.5,2.94782748705934919417e+06,2.94782748705934919417e+06,NULL,0,NULL,2.17776853358403466032e-01,NULL,1.28098621816019822007e+01,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'controlled',NULL,'save',NULL,0.995,0.9,0.85,-3.0,16,0.6,16,0.6,NULL,'exploit','as ever',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,1790000002005,1000,51,NULL,NULL,'[30,[[10,6,3,8]],["qam256",1,2],["qam256",1,2]]',0,'rapl',0,0.0,28,1.0,23,1.0,NULL,'roof',1790000002005,NULL);
INSERT INTO "ranwatt_periods" VALUES(4,'extra','run',2,1790000002000,NULL,-3.0,16,0.6,16,0.6,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"awake": 0.0}',NULL,'controlled',NULL,'save',NULL,0.995,0.9,0.85,-3.0,16,0.6,16,0.6,'{"awake": 0.0}','exploit','as ever',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,'order',1790000002005,1000,NULL,NULL,NULL,NULL,0,NULL,0,0.0,28,1.0,23,1.0,'{"awake": 1.0}','roof',1790000002005,'cell');
CREATE TABLE ranwatt_sites (
	site_id TEXT NOT NULL,
	replica TEXT,
	goal JSON,
	paused BOOLEAN,
	PRIMARY KEY (site_id)
);
INSERT INTO "ranwatt_sites" VALUES('roof','host/000000','{"policy": "save", "serve_share": 0.995, "speed_share": 0.7, "changes": {"speed_share": 0.7, "unset": []}}',0);
CREATE TABLE ranwatt_version (
	version INTEGER NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "ranwatt_version" VALUES(5);
CREATE INDEX ranwatt_periods_by_cell ON ranwatt_periods (cell_id, id);
COMMIT;
