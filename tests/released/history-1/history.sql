BEGIN TRANSACTION;
CREATE TABLE berth_gaps (
	since DOUBLE NOT NULL, 
	until DOUBLE NOT NULL, 
	PRIMARY KEY (since)
);
CREATE TABLE berth_jobs (
	id INTEGER NOT NULL, 
	namespace TEXT NOT NULL, 
	name TEXT NOT NULL, 
	user TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	submitted DOUBLE NOT NULL, 
	ended DOUBLE NOT NULL, 
	stopped_by TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "berth_jobs" VALUES(3,'default','train','someone','team',1800057600.0,34359738368.0,' default/urgent ','{"id":3,"namespace":"default","name":"train","kind":"Job","submitted":1800057600.0,"user":"someone","queue":"team","scheduler":"berth","gpus":16.0,"pods":2,"gang":true,"gpu_seconds":{"NVIDIA-H100-80GB-HBM3":57600.0},"wait":{"since":1800061800.0,"until":null,"cause":"suspended","why":"preempted"}}');
INSERT INTO "berth_jobs" VALUES(4,'default','urgent','','team',1800061800.0,34359738368.0,'','{"id":4,"namespace":"default","name":"urgent","kind":"Job","submitted":1800061800.0,"queue":"team","scheduler":"berth","gpus":8.0,"pods":1,"holdings":[{"run":1,"model":"NVIDIA-H100-80GB-HBM3","since":1800061800.0,"gpus":8.0}]}');
CREATE TABLE berth_nodes (
	id BIGINT NOT NULL, 
	since DOUBLE NOT NULL, 
	until DOUBLE NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "berth_nodes" VALUES(2,1800057600.0,34359738368.0,'{"id":2,"name":"b1","model":"NVIDIA-H100-80GB-HBM3","gpus":8,"domains":{"leaf":"B"},"since":1800057600.0}');
INSERT INTO "berth_nodes" VALUES(1,1800057600.0,34359738368.0,'{"id":1,"name":"a1","model":"NVIDIA-H100-80GB-HBM3","gpus":8,"domains":{"leaf":"A"},"since":1800057600.0}');
CREATE TABLE berth_recorder (
	id INTEGER NOT NULL, 
	token TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	began DOUBLE, 
	heard DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "berth_recorder" VALUES(1,'acc3dec6107b4bf2828db1e7c9ce7433','cluster',1800057600.0,1800065400.0);
CREATE TABLE berth_runs (
	job BIGINT NOT NULL, 
	number INTEGER NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (job, number)
);
INSERT INTO "berth_runs" VALUES(3,1,'{"number":1,"started":1800058200.0,"ended":1800061800.0,"nodes":["b1","a1"],"spans":{"leaf":2,"node":2},"gpus":16.0,"pods":2,"gpu_seconds":57600.0,"outcome":"preempted","wait":{"since":1800057600.0,"until":1800058200.0,"cause":"full","why":"needs 2 nodes"},"stops":[{"at":1800061800.0,"kind":"preempted","by":"default/urgent","why":"preempted"}],"ended_by":{"at":1800061800.0,"kind":"preempted","by":"default/urgent","why":"preempted"}}');
INSERT INTO "berth_runs" VALUES(4,1,'{"number":1,"started":1800061800.0,"nodes":["a1"],"spans":{"leaf":1,"node":1},"gpus":8.0,"pods":1,"wait":{"since":1800061800.0,"until":1800061800.0}}');
CREATE TABLE berth_shortfalls (
	day INTEGER NOT NULL, 
	queue TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	PRIMARY KEY (day, queue, cause)
);
INSERT INTO "berth_shortfalls" VALUES(20834,'team','full',10.0);
CREATE TABLE berth_tracked (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "berth_tracked" VALUES('version jobs.batch','"14"');
INSERT INTO "berth_tracked" VALUES('version pods','"21"');
INSERT INTO "berth_tracked" VALUES('version jobs.batch.volcano.sh','"3"');
INSERT INTO "berth_tracked" VALUES('version nodes','"1"');
INSERT INTO "berth_tracked" VALUES('counter id','4');
INSERT INTO "berth_tracked" VALUES('node nodes/a1','{"name":"a1","changed":0,"usable":true,"gpus":8,"domains":{"leaf":"A"},"product":"NVIDIA-H100-80GB-HBM3"}');
INSERT INTO "berth_tracked" VALUES('node nodes/b1','{"name":"b1","changed":0,"usable":true,"gpus":8,"domains":{"leaf":"B"},"product":"NVIDIA-H100-80GB-HBM3"}');
INSERT INTO "berth_tracked" VALUES('stretch 2','{"id":2,"name":"b1","model":"NVIDIA-H100-80GB-HBM3","gpus":8,"domains":{"leaf":"B"},"since":1800057600.0}');
INSERT INTO "berth_tracked" VALUES('stretch 1','{"id":1,"name":"a1","model":"NVIDIA-H100-80GB-HBM3","gpus":8,"domains":{"leaf":"A"},"since":1800057600.0}');
INSERT INTO "berth_tracked" VALUES('job 3','{"job":{"id":3,"namespace":"default","name":"train","kind":"Job","submitted":1800057600.0,"user":"someone","queue":"team","scheduler":"berth","gpus":16.0,"pods":2},"has_controller":true,"is_gang":true,"asked_gpus":16.0,"asked_pods":2,"pending_gpus":0.0,"runs":[{"run":{"number":1,"started":1800058200.0,"ended":1800061800.0,"nodes":["b1","a1"],"gpus":16.0,"pods":2,"gpu_seconds":57600.0},"last_bound":1800058200.0,"working_gpus":0.0,"last_end":{"at":1800061800.0,"outcome":"deleted"},"domains":{"leaf":["A","B"]}}],"waiting_since":1800057600.0,"used":{"20834":{"NVIDIA-H100-80GB-HBM3":57600.0}},"reasons":[{"at":1800057600.0,"cause":"full","why":"needs 2 nodes"},{"at":1800058200.0},{"at":1800061800.0,"cause":"suspended","why":"preempted"}],"held":"suspended","stops":[{"at":1800061800.0,"kind":"preempted","by":"default/urgent","why":"preempted"}],"last_stop":1800061800.0,"changed":1800061800.0}');
INSERT INTO "berth_tracked" VALUES('link default/train','{"job":3,"key":"jobs.batch/default/train","is_top":true}');
INSERT INTO "berth_tracked" VALUES('shortfall 20834 full team','10');
INSERT INTO "berth_tracked" VALUES('job 4','{"job":{"id":4,"namespace":"default","name":"urgent","kind":"Job","submitted":1800061800.0,"queue":"team","scheduler":"berth","gpus":8.0,"pods":1},"has_controller":true,"is_gang":true,"asked_gpus":8.0,"asked_pods":1,"pending_gpus":0.0,"runs":[{"run":{"number":1,"started":1800061800.0,"nodes":["a1"],"gpus":8.0,"pods":1},"last_bound":1800061800.0,"present":1,"working":1,"working_gpus":8.0,"domains":{"leaf":["A"]}}],"waiting_since":1800061800.0,"holdings":{"1 1800061800.0 NVIDIA-H100-80GB-HBM3":{"run":1,"model":"NVIDIA-H100-80GB-HBM3","since":1800061800.0,"gpus":8.0}},"changed":1800061800.0}');
INSERT INTO "berth_tracked" VALUES('pod urgent-pod','{"job":4,"gpus":8.0,"run":1,"model":"NVIDIA-H100-80GB-HBM3","bound":1800061800.0}');
INSERT INTO "berth_tracked" VALUES('link default/urgent','{"job":4,"key":"jobs.batch/default/urgent","is_top":true}');
CREATE TABLE berth_usage (
	job BIGINT NOT NULL, 
	day INTEGER NOT NULL, 
	model TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	user TEXT NOT NULL, 
	gpu_seconds DOUBLE NOT NULL, 
	measured DOUBLE NOT NULL, 
	busy DOUBLE NOT NULL, 
	idle DOUBLE NOT NULL, 
	PRIMARY KEY (job, day, model)
);
INSERT INTO "berth_usage" VALUES(3,20834,'NVIDIA-H100-80GB-HBM3','team','default','someone',57600.0,0.0,0.0,0.0);
CREATE TABLE berth_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT berth_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "berth_version" VALUES('1');
CREATE INDEX berth_jobs_by_name ON berth_jobs (namespace, name);
CREATE INDEX berth_jobs_by_end ON berth_jobs (ended, submitted);
CREATE INDEX berth_usage_by_day ON berth_usage (day, queue, namespace, model, user, gpu_seconds, measured, busy, idle);
COMMIT;
