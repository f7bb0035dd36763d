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
INSERT INTO "ranwatt_cells" VALUES('cell',X'0A0463656C6C12710A1800000000000018C000000000000008C00000000000000000120308101C1A189A9999999999C93F333333333333E33F000000000000F03F22030810172A189A9999999999C93F333333333333E33F000000000000F03F3A170A0366616E1210000000000000F03F000000000000004018E8073A2F0900000000000008C0101C19000000000000F03F201729000000000000F03F320E0A0366616E11000000000000F03F5A056C6174657262047261706C7A07612D6D65746572','replica',0,NULL,0);
CREATE TABLE ranwatt_earlier_setups (
	cell_id TEXT NOT NULL,
	setup BLOB,
	PRIMARY KEY (cell_id)
);
INSERT INTO "ranwatt_earlier_setups" VALUES('cell',X'0A0463656C6C128B010A1800000000000018C000000000000008C00000000000000000120308101C1A189A9999999999C93F333333333333E33F000000000000F03F22030810172A189A9999999999C93F333333333333E33F000000000000F03F3A170A0366616E1210000000000000F03F00000000000000403A180A046D6F646512100000000000000000000000000000F03F18E80750015A0372756E62047261706C6801');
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
	received_unix_ms BIGINT,
	period_ms BIGINT,
	prbs BIGINT,
	dl_peak_bps DOUBLE,
	ul_peak_bps DOUBLE,
	power_excludes_radio BOOLEAN,
	meter TEXT,
	simulated BOOLEAN, serve_share DOUBLE, speed_share DOUBLE, baseline_tx_power_db DOUBLE, baseline_dl_mcs BIGINT, baseline_dl_airtime DOUBLE, baseline_ul_mcs BIGINT, baseline_ul_airtime DOUBLE, baseline_more JSON, slot_share DOUBLE,
	PRIMARY KEY (id),
	CONSTRAINT ranwatt_periods_once UNIQUE (cell_id, run_id, sequence)
);
INSERT INTO "ranwatt_periods" VALUES(1,'cell','run',1,NULL,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5.13436424411240126958e+06,5.13436424411240126958e+06,NULL,0,NULL,3.36370823120571371678e-01,NULL,13.0,0.5,2.84743373693723278109e+06,2.84743373693723278109e+06,NULL,0,NULL,2.10360057397845218174e-01,NULL,12.5,NULL,2,0.125,35.0,0.0,12.5,0.75,0.25,2,'xapp',0,1000,20,0,'{"fan": 2.0, "mode": 1.0}',NULL,'controlled',NULL,'save',NULL,-3.0,16,0.6,16,0.6,'{"fan": 2.0, "mode": 1.0}','exploit','as ever',13.0,0.25,5500000.0,100000.0,NULL,NULL,0.5,0,1798773442645,1000,NULL,NULL,NULL,1,'rapl',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.85);
INSERT INTO "ranwatt_periods" VALUES(2,'cell','run',2,NULL,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5956034.27188925,5956034.27188925,NULL,0,NULL,3.90201406701339736926e-01,NULL,13.0,0.5,2.94782748705934919417e+06,2.94782748705934919417e+06,NULL,0,NULL,2.17776853358403466032e-01,NULL,NULL,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'guard',NULL,NULL,NULL,1,'{"fan": 1.0, "mode": 1.0}','power_w=-1.0','guard',NULL,'save',NULL,-3.0,16,0.6,16,0.6,'{"fan": 2.0, "mode": 1.0}','exploit','as ever',13.0,0.25,5500000.0,100000.0,NULL,NULL,0.5,0,1798773442645,1000,NULL,NULL,NULL,1,'rapl',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.85);
INSERT INTO "ranwatt_periods" VALUES(3,'cell','later',1,NULL,NULL,-3.0,16,0.6,16,0.6,13.0,0.5,5.13436424411240126958e+06,5.13436424411240126958e+06,NULL,0,NULL,3.36370823120571371678e-01,NULL,13.0,0.5,2.84743373693723278109e+06,2.84743373693723278109e+06,NULL,0,NULL,2.10360057397845218174e-01,NULL,1.25726245032799113234e+01,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'xapp',NULL,NULL,NULL,0,'{"fan": 1.0}',NULL,'controlled',NULL,'save',NULL,-3.0,16,0.6,16,0.6,'{"fan": 2.0}','exploit','as ever',13.0,0.25,5500000.0,100000.0,NULL,NULL,0.5,0,1798843996406,1000,NULL,NULL,NULL,0,'rapl',0,0.995,0.9,-3.0,28,1.0,23,1.0,'{"fan": 1.0}',0.85);
CREATE TABLE ranwatt_version (
	version INTEGER NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "ranwatt_version" VALUES(4);
CREATE INDEX ranwatt_periods_by_cell ON ranwatt_periods (cell_id, id);
COMMIT;
