<?xml version="1.0"?>
<!-- See core-site.xml. -->
<configuration>
  <property><name>yarn.resourcemanager.hostname</name><value>${cluster.resourcemanager}</value></property>
  <property><name>yarn.resourcemanager.bind-host</name><value>${cluster.bind}</value></property>
  <property><name>yarn.resourcemanager.address</name><value>${cluster.resourcemanager}:18032</value></property>
  <property><name>yarn.resourcemanager.scheduler.address</name><value>${cluster.resourcemanager}:18030</value></property>
  <property><name>yarn.resourcemanager.resource-tracker.address</name><value>${cluster.resourcemanager}:18031</value></property>
  <property><name>yarn.resourcemanager.admin.address</name><value>${cluster.resourcemanager}:18033</value></property>
  <property><name>yarn.resourcemanager.webapp.address</name><value>${cluster.resourcemanager}:18088</value></property>

  <!-- Port 0 means any free port, so that NodeManagers can share a host. -->
  <property><name>yarn.nodemanager.hostname</name><value>${cluster.bind}</value></property>
  <property><name>yarn.nodemanager.localizer.address</name><value>${cluster.bind}:0</value></property>
  <property><name>yarn.nodemanager.webapp.address</name><value>${cluster.bind}:0</value></property>
  <property><name>yarn.nodemanager.aux-services</name><value>mapreduce_shuffle</value></property>
  <property><name>yarn.nodemanager.log-dirs</name><value>${cluster.logs}</value></property>
  <property><name>yarn.nodemanager.env-whitelist</name><value>JAVA_HOME,HADOOP_HOME,HADOOP_CONF_DIR,PATH,LANG,LD_PRELOAD</value></property>
  <property><name>yarn.application.classpath</name><value>${cluster.classpath}</value></property>
  <property><name>yarn.nodemanager.resource.memory-mb</name><value>3072</value></property>
  <property><name>yarn.scheduler.minimum-allocation-mb</name><value>256</value></property>
  <property><name>yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage</name><value>99.5</value></property>

  <!-- Kill a container that passes its memory. Hadoop leaves that to cgroups unless `enforced` is false. -->
  <property><name>yarn.nodemanager.resource.memory.enforced</name><value>false</value></property>
  <property><name>yarn.nodemanager.pmem-check-enabled</name><value>true</value></property>
  <property><name>yarn.nodemanager.vmem-check-enabled</name><value>${cluster.limit-virtual-memory}</value></property>
  <property><name>yarn.nodemanager.container-monitor.interval-ms</name><value>1000</value></property>

  <!-- Hand out containers sooner, and give up on a lost node after seconds instead of ten minutes. -->
  <property><name>yarn.resourcemanager.nodemanagers.heartbeat-interval-ms</name><value>250</value></property>
  <property><name>yarn.nm.liveness-monitor.expiry-interval-ms</name><value>20000</value></property>
  <property><name>yarn.am.liveness-monitor.expiry-interval-ms</name><value>45000</value></property>
  <property><name>yarn.client.nodemanager-connect.max-wait-ms</name><value>5000</value></property>
  <property><name>yarn.client.nodemanager-connect.retry-interval-ms</name><value>2500</value></property>
</configuration>
