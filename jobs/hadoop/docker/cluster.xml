<?xml version="1.0"?>
<!-- The values that ../conf/ takes under docker-compose.yml. core-site.xml includes this file. -->
<configuration>
  <property><name>cluster.namenode</name><value>namenode</value></property>
  <property><name>cluster.resourcemanager</name><value>resourcemanager</value></property>
  <!-- A daemon bound to every interface announces its container's host name, which the others can resolve. -->
  <property><name>cluster.bind</name><value>0.0.0.0</value></property>
  <property><name>cluster.data</name><value>/var/lib/hadoop/data</value></property>
  <property><name>cluster.logs</name><value>/var/log/hadoop/containers</value></property>
  <property>
    <name>cluster.classpath</name>
    <value>
      /opt/hadoop/etc/hadoop,
      /opt/hadoop/share/hadoop/common/*,
      /opt/hadoop/share/hadoop/common/lib/*,
      /opt/hadoop/share/hadoop/hdfs/*,
      /opt/hadoop/share/hadoop/hdfs/lib/*,
      /opt/hadoop/share/hadoop/mapreduce/*,
      /opt/hadoop/share/hadoop/yarn/*,
      /opt/hadoop/share/hadoop/yarn/lib/*
    </value>
  </property>

  <!-- A job's JVMs live for seconds, so they start faster without the optimising compiler. -->
  <property><name>cluster.java</name><value>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true</value></property>

  <!-- CUDA maps tens of GB that it never uses. -->
  <property><name>cluster.limit-virtual-memory</name><value>false</value></property>

  <!-- A task's HOME is otherwise /home/, where it cannot write. -->
  <property><name>yarn.nodemanager.user-home-dir</name><value>/var/lib/hadoop/home</value></property>
</configuration>
